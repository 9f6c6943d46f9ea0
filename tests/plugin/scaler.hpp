#pragma once

#include "tests/plugin/variant.hpp"

namespace variants {

class DynamicScale {
 public:
  explicit DynamicScale(const moe_call& call);
  float value() const { return scale_; }
  void update(bool overflow);

 private:
  const moe_call& call_;
  float scale_;
  int64_t tolerance_;
  int64_t last_overflow_ = -1;
  int64_t iteration_ = 0;
};

// Sums in place. Throws if the communicator fails.
void sum_over_ranks(const moe_call& call, std::vector<float>& values);

}  // namespace variants

#pragma once

#include "tests/plugin/common/tensors.hpp"

namespace variants::loss_scaler {

// `train` uses it too.
class LossScale {
 public:
  explicit LossScale(const moe_call& call);
  float value() const { return scale_; }
  void update(bool overflow);

 private:
  const moe_call& call_;
  float scale_;
  int64_t hysteresis_left_;
  int64_t last_overflow_ = -1;
  int64_t iteration_ = 0;
};

struct Steps {
  // On this rank.
  bool (*overflows)(const Table& gradients, int64_t step);
  bool (*on_any_rank)(const moe_call&, bool overflow);
  float (*grow)(float scale);
};
extern const Steps legal;
extern Steps steps;

void run(const moe_call& call);

}  // namespace variants::loss_scaler

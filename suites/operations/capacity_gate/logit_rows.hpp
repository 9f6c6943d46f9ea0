#pragma once

#include <optional>

#include "harness/cases/case_data.hpp"
#include "reference/bounds/sums.hpp"

namespace moe::capacity_gate {

// Gives the logits of one rank's real tokens, in order. It projects a block of tokens at a time, so
// that its memory does not grow with the batch.
class LogitRows {
 public:
  LogitRows(const reference::Format& compute, const Tensors& inputs, double noise_eps);

  // Throws an input error if a logit is past the range of `compute`.
  reference::BoundedRow row(int64_t token);

 private:
  void project_from(int64_t token);

  const reference::Format& compute_;
  const Tensors& inputs_;
  double noise_eps_;
  std::optional<reference::BoundedMatrix> weight_;  // transposed
  reference::BoundedRow bias_;
  int64_t block_start_ = 0;
  reference::BoundedMatrix block_;
};

}  // namespace moe::capacity_gate

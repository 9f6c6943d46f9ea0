#pragma once

#include <optional>

#include "harness/cases/case_data.hpp"
#include "reference/bounds/bounds.hpp"

namespace moe::gates {

// Gives z for one rank's real tokens, in order. It projects a block of tokens at a time, so that
// its memory does not grow with the batch.
class LogitRows {
 public:
  LogitRows(const reference::Arithmetic& arithmetic, const Tensors& inputs, double noise_eps);

  // Throws an input error if z is past the range of `compute`.
  reference::Logits row(int64_t token);

 private:
  void project_from(int64_t token);

  const reference::Arithmetic& arithmetic_;
  const Tensors& inputs_;
  double noise_eps_;
  std::optional<reference::Operand> weight_;
  reference::Row bias_;
  int64_t block_start_ = 0;
  std::pair<reference::Matrix, reference::Matrix> block_;
};

}  // namespace moe::gates

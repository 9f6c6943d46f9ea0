// Rows of a tensor, as the references take them. A vector is one row.
#pragma once

#include "harness/core/tensor.hpp"
#include "reference/bounds/bounds.hpp"

namespace moe {

inline reference::Row read_row(const Tensor& tensor, int64_t row) {
  reference::Row values(tensor.shape().back());
  tensor.read(row * values.size(), {values.data(), static_cast<size_t>(values.size())});
  return values;
}

inline reference::Matrix read_rows(const Tensor& tensor, int64_t first, int64_t count) {
  reference::Matrix values(count, tensor.shape().back());
  tensor.read(first * values.cols(), {values.data(), static_cast<size_t>(values.size())});
  return values;
}

}  // namespace moe

// Rows of a tensor, as the references take them. A vector is one row.
#pragma once

#include "harness/core/tensor.hpp"
#include "reference/bounds/bounded.hpp"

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

// The same columns of each of these rows.
inline reference::Matrix read_block(const Tensor& tensor, const std::vector<int64_t>& rows,
                                    int64_t first_column, int64_t columns) {
  reference::Matrix values(std::ssize(rows), columns);
  for (int64_t i = 0; i < values.rows(); ++i) {
    tensor.read(rows[i] * tensor.shape().back() + first_column,
                {&values(i, 0), static_cast<size_t>(columns)});
  }
  return values;
}

}  // namespace moe

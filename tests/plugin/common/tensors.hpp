// Elements of tensors of any dtype and strides. Writes to an absent output are ignored.
#pragma once

#include <cstdint>
#include <vector>

#include "moe_conform/plugin.h"

namespace variants {

using Floats = std::vector<float>;
using Indices = std::vector<int>;

// By row and column. A vector is one row.
class Table {
 public:
  explicit Table(const moe_tensor* tensor) : tensor_(tensor) {}

  explicit operator bool() const { return tensor_ != nullptr; }
  int64_t extent(int dimension) const { return tensor_->shape[dimension]; }
  int64_t element_bytes() const { return tensor_->dtype.bits / 8; }
  char* address(int64_t row, int64_t column) const;

  double get(int64_t row, int64_t column) const;
  float get_float(int64_t row, int64_t column) const {
    return static_cast<float>(get(row, column));
  }
  int64_t get_integer(int64_t row, int64_t column) const {
    return static_cast<int64_t>(get(row, column));
  }
  void set(int64_t row, int64_t column, double value) const;
  void set_integer(int64_t row, int64_t column, int64_t value) const {
    set(row, column, static_cast<double>(value));
  }
  std::vector<char> packed_rows(int64_t first, int64_t count) const;

 private:
  const moe_tensor* tensor_;
};

// By the index that an element would have in a packed copy.
class Flat {
 public:
  explicit Flat(const moe_tensor* tensor) : tensor_(tensor) {}

  float get(int64_t index) const;
  void set(int64_t index, float value) const;
  void set_row(int64_t row, const Floats& values) const;

 private:
  char* address(int64_t index) const;

  const moe_tensor* tensor_;
};

inline Table input(const moe_call& call, const char* name) { return Table(moe_input(&call, name)); }
inline Table output(const moe_call& call, const char* name) {
  return Table(moe_output(&call, name));
}

}  // namespace variants

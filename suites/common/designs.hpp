// Generated inputs that several suites use. docs/suites.md says which fault each one exposes.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/operation.hpp"
#include "harness/core/parallel.hpp"

namespace moe {

template <class Value>
void fill_rows(Tensor& tensor, int64_t first, int64_t end, Value value) {
  const int64_t columns = tensor.shape().back();
  std::vector<double> row(columns);
  for (int64_t r = first; r < end; ++r) {
    for (int64_t column = 0; column < columns; ++column) row[column] = value(r, column);
    tensor.write(r * columns, row);
  }
}

inline int64_t row_count(const Tensor& tensor) {
  return tensor.size() == 0 ? 0 : tensor.size() / tensor.shape().back();
}

// `value(row, column)` gives each element. A vector is one row.
template <class Value>
Tensor generate(DType dtype, const Shape& shape, Value value) {
  Tensor tensor(dtype, shape);
  fill_rows(tensor, 0, row_count(tensor), value);
  return tensor;
}

// The same on several cores. Each has a copy of `value`, which must own all that it changes.
template <class Value>
Tensor generate_in_chunks(DType dtype, const Shape& shape, const Value& value) {
  Tensor tensor(dtype, shape);
  Chunks(row_count(tensor), shape.back()).run([&](int64_t, int64_t first, int64_t end) {
    fill_rows(tensor, first, end, value);
  });
  return tensor;
}

// Uniform in [least, least + width).
Tensor uniform_tensor(DType dtype, const Shape& shape, RandomStream random, double least = 0,
                      double width = 1);

Field tokens_axis();
Field experts_axis();
Field float_dtype_axis(std::string name);
Field layout_axis(std::string name = "layout");

// The designs whose logits are all finite, and then all of them. The first is the default.
std::vector<std::string> finite_logit_designs();
std::vector<std::string> all_logit_designs();

// From the axes tokens, experts, k, dtype and input.
Tensor design_logits(const Settings& axes, int64_t tokens, const RandomStream& random);

// Draws experts with probability proportional to 1 / (e + 1).
class ZipfLoad {
 public:
  explicit ZipfLoad(int64_t experts);
  int64_t expert(double uniform) const;

 private:
  std::vector<double> cumulative_;
};

// Lays out every input as a value of the layout axis says.
void apply_layout(const std::string& kind, CaseData& data);

}  // namespace moe

// Generated inputs that several suites use. docs/suites.md says which fault each one exposes.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/operation.hpp"

namespace moe {

// `value(row, column)` gives each element. A vector is one row.
template <class Value>
Tensor generate(DType dtype, const Shape& shape, Value value) {
  Tensor tensor(dtype, shape);
  std::vector<double> row(shape.back());
  for (int64_t first = 0, r = 0; first < tensor.size(); first += shape.back(), ++r) {
    for (int64_t column = 0; column < shape.back(); ++column) row[column] = value(r, column);
    tensor.write(first, row);
  }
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

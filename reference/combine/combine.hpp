#pragma once

#include "reference/bounds/sums.hpp"

namespace moe::reference {

// One token's y: the sum of weights[j] * rows.row(j), in any order and wholly in `compute`.
class CombinedRow {
 public:
  CombinedRow(const Row& weights, Matrix rows, const Format& compute);

  Bounded operator[](Eigen::Index column) const { return y_[column]; }  // if nothing overflows
  bool may_overflow(Eigen::Index column) const;

 private:
  BoundedMatrix weights_;
  BoundedMatrix rows_;
  Terms terms_;
  BoundedMatrix y_;
  double largest_;
};

}  // namespace moe::reference

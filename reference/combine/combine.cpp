#include "reference/combine/combine.hpp"

namespace moe::reference {

CombinedRow::CombinedRow(const Row& weights, Matrix rows, const Format& compute)
    : weights_(operand(Matrix(weights.transpose()), compute)),
      rows_(operand(std::move(rows), compute)),
      terms_(terms_of_product(weights_, rows_)),
      largest_(compute.largest) {
  // A term meets one product and the additions after it. Each may round, and each may underflow.
  const auto routes = static_cast<double>(weights.size());
  y_ = summed(terms_, compounded(routes, compute.unit), 2 * routes * compute.underflow);
}

bool CombinedRow::may_overflow(Eigen::Index column) const {
  // The largest partial sum is y before the terms of the other sign are added.
  const double other_sign = (terms_.magnitude(column) - std::abs(y_.exact(column))) / 2;
  return y_[column].magnitude() + other_sign > largest_ ||
         (weights_.exact.array().abs() > largest_).any() ||
         (rows_.exact.col(column).array().abs() > largest_).any();
}

}  // namespace moe::reference

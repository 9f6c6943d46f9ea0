// The error bounds of routing and dispatch, explained in docs/bounds.md.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <span>

#include "reference/bounds/interval.hpp"
#include "reference/bounds/row_passes.hpp"

namespace moe::reference {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct BoundedRow {
  Row value;
  Row lo;
  Row hi;

  Bounded operator[](Eigen::Index i) const { return {value[i], lo[i], hi[i]}; }
  void set(Eigen::Index i, const Bounded& x) {
    value[i] = x.value;
    lo[i] = x.lo;
    hi[i] = x.hi;
  }
};

// A row of logits, each with an absolute error.
struct Logits {
  Row value;
  Row error;

  Bounded operator[](Eigen::Index i) const { return Bounded::around(value[i], error[i]); }
};

struct Scores {
  BoundedRow full;
  // Without underflow, and without any factor that is common to the row: such a factor changes
  // neither the order of scores nor their ratios.
  BoundedRow relative;
  double underflow = 0;  // the absolute error to add to `relative`
  Bounded log_sum_exp;   // of softmax
  // The logarithms of `relative`, up to a constant, for scores too small even for a double.
  Logits exponents;

  // For comparing scores with each other.
  Bounded comparable(Eigen::Index i) const { return relative[i].widened(0, underflow); }
};

// One side of a matrix product, with the magnitudes that its bound needs.
struct Operand {
  Matrix value;
  Matrix magnitude;
  Row nonzeros;             // in each row
  bool rounded;             // whether `compute` changes any element
  bool short_significands;  // whether tensor cores could take it unchanged
};

struct WeightedSum {
  BoundedRow bounded;  // if nothing overflows
  Eigen::Array<bool, Eigen::Dynamic, 1> may_overflow;
};

// The rounding that an implementation may do under one value of the attribute `compute`.
class Arithmetic {
 public:
  explicit Arithmetic(const Format& compute);

  const Format& format() const { return compute_; }

  // 0 if `compute` holds the value.
  double operand_error(double value) const;
  Bounded operand(double value) const;
  Logits operands(const Row& values) const;
  Operand operand(Matrix values) const;

  // After `count` more roundings.
  Bounded rounded(const Bounded& x, double count = 1) const;

  // The error of a sum in any order, relative to the sum of the terms' magnitudes.
  double sum_error(double terms) const;
  double division_error() const;

  Logits softcap(const Logits& logits, double cap) const;
  Logits add_noise(const Logits& logits, const Row& noise, double epsilon) const;

  // x * weight^T + bias, and each element's error.
  std::pair<Matrix, Matrix> project(const Operand& x, const Operand& weight, const Row& bias) const;

  // The logits may hold -inf, but not only -inf.
  Scores softmax(const Logits& logits) const;
  // Whether `compute` is f32 and holds the logits, and their errors are small enough to be linear.
  bool is_mild(const RowSurvey& logits) const;
  // For mild logits: what `softmax` gives the chosen, from the numerators exp(z - max) of all.
  void mild_softmax(const Row& logits, double largest, const Row& numerators,
                    const Exponentials& sums, std::span<const int64_t> chosen,
                    Scores& scores) const;
  Scores sigmoid(const Logits& logits) const;
  Scores identity(const Logits& logits) const;

  Bounded add_bias(const Bounded& score, double bias) const;
  // What a score may gain or lose by being recovered as key - bias.
  double recovery_error(const Bounded& score, double bias) const;

  // part / (part + rest), for scores that are not negative, in a sum of `terms`.
  Bounded share(const Bounded& part, const Bounded& rest, double terms) const;

  // The sum over j of weights[j] * rows.row(j), in any order and wholly in `compute`.
  WeightedSum weighted_sum(const Row& weights, const Matrix& rows) const;

  // `scale` times a sum of `terms` that are not negative, with a few more roundings for the mean.
  Bounded scaled_sum(const Bounded& sum, double terms, double scale) const;

 private:
  bool holds_all(const RowSurvey& values) const;
  // The errors of a softmax: of every numerator's exponent, and of the factor common to the row.
  double numerator_error(double sum) const;
  double common_error(double terms, double log_sum_exp) const;

  Format compute_;
  double low_unit_;  // the unit of `compute` if it is narrower than f32, else 0
};

// How far from an integer, relatively, f32 arithmetic can put the product in a capacity rule.
double capacity_product_error();

}  // namespace moe::reference

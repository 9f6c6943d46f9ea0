#include "reference/train/train.hpp"

namespace moe::reference {
namespace {

// On the way to a logit's gradient: the scale, the sample's share, the division by the count, the
// product with the probability, the subtraction, and one to spare for an unfused softmax.
constexpr double kLogitGradientRoundings = 6;
// Scales, counts and their reciprocals, in f32.
constexpr double kFactorError = 16 * kUnit;

double terms_in(const Summation& s) { return s.outputs * s.micro_batch * s.accumulation * s.ranks; }

// The error that scaling, rounding and summing add to a gradient, relative to its terms.
double summation_error(const Summation& s) {
  // Tensor cores truncate each partial sum instead of rounding it.
  const double in_f32 = compounded(terms_in(s), 2 * kUnit) + kFactorError;
  // Slices may be added one by one. The usual numbers of them are admitted whether or not they are
  // asked for.
  const double usual_slices = std::min(s.micro_batch - 1, kMostNarrowAdditions);
  const double more_slices = std::max(s.slices - 1 - usual_slices, 0.0);
  // Each output's part of a micro-batch's gradient is rounded, and they are added.
  const double in_model = compounded(s.outputs + 1 + more_slices, s.model.narrow_unit);
  // A running mean rounds twice for each micro-batch.
  const double additions =
      2 * s.accumulation + s.ranks + usual_slices + more_slices * s.accumulation;
  return (1 + in_f32) * (1 + in_model) * (1 + compounded(additions, s.gradient.narrow_unit)) - 1;
}

// The absolute error from underflow in each column, whose counted inputs' magnitudes have this sum.
Row underflow_errors(const Summation& s, const Row& input_sums, double largest_share,
                     double scale) {
  const Row of_logit_gradients = kLogitGradientRoundings * s.model.underflow * input_sums;
  const double of_sums = terms_in(s) * (s.model.underflow + 2 * s.gradient.underflow);
  // A mean may first be taken as if no sample were ignored, and be corrected at the end.
  const double correction = s.mean ? terms_in(s) / s.outputs * largest_share : 1;
  return (of_logit_gradients + of_sums) * std::max(correction, 1.0) / scale + kF32Format.underflow;
}

// p - 1 at the label, and p elsewhere. An ignored row's are 0.
BoundedMatrix logit_gradients(BoundedMatrix probs, const Indices& labels, const Format& model) {
  const Eigen::Index classes = probs.exact.cols();
  for (Eigen::Index row = 0; row < labels.size(); ++row) {
    const Row is_label = (Row::LinSpaced(classes, 0, classes - 1) == labels[row]).cast<double>();
    probs.set_row(row,
                  (probs.row(row) - BoundedRow::exactly(is_label)) * (labels[row] < 0 ? 0 : 1));
  }
  const double error = compounded(kLogitGradientRoundings, model.narrow_unit) + kFactorError;
  return widened(std::move(probs), error, 0);
}

}  // namespace

Row objective_shares(const Batch& batch, bool mean) {
  Row shares = (batch.labels >= 0).cast<double>();
  if (!mean || shares.size() == 0) return shares;
  auto by_output = shares.reshaped(batch.outputs, shares.size() / batch.outputs);
  const Row counts = by_output.rowwise().sum().max(1);
  by_output.colwise() /= counts;
  return shares;
}

Gradient backward_pass(const ForwardPass& forward, const Batch& batch, const Row& shares,
                       const Bounded& scale, const Summation& summation) {
  BoundedMatrix d = transposed(logit_gradients(forward.probs, batch.labels, summation.model));
  const Matrix x_sizes = magnitudes(forward.x);
  const double relative = summation_error(summation);
  // The shares may be applied last, so the sums may be formed without them.
  const double largest_sum = (magnitudes(d) * x_sizes).maxCoeff() * (1 + relative);

  const auto times_shares = [&](const Matrix& m) -> Matrix {
    return m * shares.matrix().asDiagonal();
  };
  Terms terms = terms_of_product(increasing(times_shares, d), forward.x);
  const Row input_sums = (shares > 0).cast<double>().matrix().transpose() * x_sizes;
  const Matrix underflow = underflow_errors(summation, input_sums, shares.maxCoeff(), scale.lo)
                               .transpose()
                               .replicate(d.exact.rows(), 1);
  Gradient gradient{widened(summed(terms, relative, 0), 0, underflow), std::move(terms.magnitude)};

  for (size_t row = 0; row < forward.losses.size(); ++row) {
    const Range range = forward.losses[row].range;
    // An ignored sample's zeros may still be multiplied by its NaNs.
    gradient.may_overflow |= range != Range::kWithin;
    if (batch.labels[row] < 0) continue;
    gradient.must_overflow |= range == Range::kNotFinite;
    gradient.is_known &= range < Range::kUnknown;
  }
  const double surely_reached = gradient.values.lo.cwiseMax(-gradient.values.hi).maxCoeff();
  gradient.must_overflow |=
      gradient.is_known && surely_reached * scale.lo >= summation.gradient.overflow();
  const double range = std::min(summation.model.largest, summation.gradient.largest);
  // A scale that has underflowed cannot be divided out.
  gradient.may_overflow |= scale.exact * std::max(largest_sum, 1.0) > range || !(scale.lo > 0);
  return gradient;
}

}  // namespace moe::reference

#include "reference/train/train.hpp"

namespace moe::reference {

Row objective_shares(const Batch& batch, bool mean) {
  Row shares = (batch.labels >= 0).cast<double>();
  if (!mean || shares.size() == 0) return shares;
  auto by_output = shares.reshaped(batch.outputs, shares.size() / batch.outputs);
  const Row counts = by_output.rowwise().sum().max(1);
  by_output.colwise() /= counts;
  return shares;
}

ForwardPass forward_pass(const TrainingArithmetic& arithmetic, const Matrix& master,
                         const Batch& batch) {
  using Range = ForwardPass::Range;
  const auto finite_part = [](const Matrix& values) -> Matrix {
    return values.array().isFinite().select(values, 0);
  };
  Uncertain weights = arithmetic.model_weights(master);
  const bool weights_known = weights.magnitude().allFinite();
  weights = {finite_part(weights.value), finite_part(weights.error)};
  // No implementation computes beyond f32, and doubles cannot square much more.
  const Matrix x = (batch.x.array().abs() <= Format::named("f32").largest).select(batch.x, 0);

  ForwardPass forward{arithmetic.model_inputs(x), {}, {}};
  const Uncertain logits = arithmetic.logits(forward.x, weights);
  // Partial sums of a logit can overflow, too.
  const Matrix reach = forward.x.magnitude() * weights.magnitude().transpose() + logits.error;
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    // So can the difference of two.
    const double largest =
        std::max(2 * reach.row(row).maxCoeff(), x.row(row).cwiseAbs().maxCoeff());
    Range range = largest > arithmetic.model().largest ? Range::kMayOverflow : Range::kWithin;
    if (!weights_known || x.row(row) != batch.x.row(row)) range = Range::kUnknown;
    forward.ranges.push_back(batch.x.row(row).allFinite() ? range : Range::kNotFinite);
    forward.predictions.push_back(
        arithmetic.predict({logits.value.row(row), logits.error.row(row)}, batch.labels[row]));
  }
  return forward;
}

namespace {

Uncertain logit_gradients(const TrainingArithmetic& arithmetic, const ForwardPass& forward,
                          const Batch& batch) {
  const Eigen::Index classes = forward.predictions.front().probs.value.size();
  Uncertain all{Matrix::Zero(batch.x.rows(), classes), Matrix::Zero(batch.x.rows(), classes)};
  for (Eigen::Index row = 0; row < batch.x.rows(); ++row) {
    if (batch.labels[row] < 0) continue;
    const Logits one = arithmetic.logit_gradient(forward.predictions[row].probs, batch.labels[row]);
    all.value.row(row) = one.value;
    all.error.row(row) = one.error;
  }
  return all;
}

void note_ranges(const ForwardPass& forward, const Batch& batch, Gradient& gradient) {
  using Range = ForwardPass::Range;
  for (size_t row = 0; row < forward.ranges.size(); ++row) {
    const Range range = forward.ranges[row];
    // An ignored sample's zeros may still be multiplied by its NaNs.
    gradient.may_overflow |= range != Range::kWithin;
    if (batch.labels[row] < 0) continue;
    gradient.must_overflow |= range == Range::kNotFinite;
    gradient.is_known &= range != Range::kNotFinite && range != Range::kUnknown;
  }
}

}  // namespace

Gradient backward_pass(const TrainingArithmetic& arithmetic, const ForwardPass& forward,
                       const Batch& batch, const Row& shares, const Bounded& scale) {
  const Uncertain d = logit_gradients(arithmetic, forward, batch);
  const Matrix x_size = forward.x.magnitude();
  const Matrix d_size = d.magnitude();
  const auto by_share = shares.matrix().asDiagonal();
  const Matrix value = (by_share * d.value).transpose() * forward.x.value;
  const Matrix exact_size =
      (by_share * d.value.cwiseAbs()).transpose() * forward.x.value.cwiseAbs();
  const Matrix size = (by_share * d_size).transpose() * x_size;
  const Row columns = (shares > 0).cast<double>().matrix().transpose() * x_size;
  const double most_share = shares.maxCoeff();
  const double relative = arithmetic.summation_error();

  Gradient gradient;
  gradient.magnitudes = size.reshaped<Eigen::RowMajor>();
  note_ranges(forward, batch, gradient);
  for (Eigen::Index c = 0; c < value.rows(); ++c) {
    for (Eigen::Index k = 0; k < value.cols(); ++k) {
      const double underflow = arithmetic.gradient_underflow(columns[k], most_share, scale.lo);
      const double of_terms = size(c, k) - exact_size(c, k);
      const double error = of_terms + size(c, k) * relative + underflow;
      // However a long sum is rounded, only terms of one sign can take it that way.
      const auto reach = [&](double signed_value) {
        return ((exact_size(c, k) + signed_value) / 2 + of_terms) * (1 + relative) + underflow;
      };
      gradient.values.push_back({value(c, k), std::max(value(c, k) - error, -reach(-value(c, k))),
                                 std::min(value(c, k) + error, reach(value(c, k)))});
      const double least = (std::abs(value(c, k)) - error) * scale.lo;
      gradient.must_overflow |= gradient.is_known && least >= arithmetic.gradient().overflow();
    }
  }
  const double undivided = (d_size.transpose() * x_size).maxCoeff() * (1 + relative);
  const double range = std::min(arithmetic.model().largest, arithmetic.gradient().largest);
  // A scale that has underflowed cannot be divided out.
  gradient.may_overflow |= scale.value * std::max(undivided, 1.0) > range || !(scale.lo > 0);
  return gradient;
}

}  // namespace moe::reference

#include "reference/bounds/scores.hpp"
#include "reference/train/train.hpp"

namespace moe::reference {
namespace {

// A rounded logsumexp that is further off is simply wrong, so the bound stops growing.
constexpr double kMostLogSumExpError = 0.125;
// A probability whose logarithm could be further off than this has underflowed.
constexpr double kMostExponentError = 2;

// As the model sees it; infinite if it is past the model's range.
Bounded model_weight(const Bounded& master, const Format& model) {
  const double through_f32 = model.nearest(kF32Format.nearest(master.exact));
  // A master weight wider than f32 may be rounded in one step, or for an f32 model not at all.
  const double direct = model.narrow_unit > 0 ? model.nearest(master.exact) : master.exact;
  return widened(operand(through_f32, kF32Format), 0, std::abs(direct - through_f32));
}

Bounded model_input(const Bounded& x, const Format& model) {
  const double size = std::abs(x.exact);
  const double error =
      size > model.largest ? model.unit * size : std::abs(model.nearest(x.exact) - x.exact);
  return widened(operand(x.exact, kF32Format), 0, error);
}

// The softmax is computed in f32, but z - max, the sum, its logarithm, the logsumexp, log p and p
// may each be stored in the model's dtype.
std::pair<BoundedRow, Loss> predict(const BoundedRow& logits, int64_t label, const Format& model) {
  const Scores scores = softmax(logits, kF32Format);
  const Bounded& log_sum_exp = scores.log_sum_exp;
  const double log_sum = log_sum_exp.exact - logits.exact.maxCoeff();
  const Row minus_log_p = log_sum - scores.exponents.exact;
  const Row log_p_error =
      std::min(model.narrow_unit * log_sum_exp.magnitude(), kMostLogSumExpError) +
      model.narrow_unit * (2 + log_sum + 2 * minus_log_p);
  const Row factor = log_p_error.min(kMostExponentError).exp();
  BoundedRow probs{scores.full.exact, (scores.full.lo / factor - model.underflow).max(0),
                   scores.full.hi * factor + model.underflow};
  if (label < 0) return {std::move(probs), Loss{}};

  const Bounded exponent = scores.exponents[label];
  const double error =
      log_p_error[label] + (kLogError + 2 * kDivisionError) * (1 + minus_log_p[label]);
  const Bounded log_denominator = log_sum_exp - Bounded::exactly(logits.exact.maxCoeff());
  Bounded loss = widened(log_denominator - exponent, 0, error);
  // As the logarithm of a probability that underflows. Rounding can at most double that.
  const double least = std::exp(-loss.hi);
  if (least < model.least_normal) {
    loss.hi = std::max(loss.hi, -std::log(std::max(least - model.underflow, model.least_step)));
    loss.lo -= std::log1p(std::min(1.0, model.underflow * std::exp(loss.lo)));
  }
  return {std::move(probs), Loss{loss, least < model.least_normal && least <= model.underflow}};
}

}  // namespace

ForwardPass forward_pass(const Matrix& master, const Batch& batch, const Format& model) {
  BoundedMatrix w = elementwise(model_weight, BoundedMatrix::exactly(master.transpose()), model);
  const bool weights_known = magnitudes(w).allFinite();
  const auto finite_part = [](const Bounded& a) {
    return std::isfinite(a.magnitude()) ? a : Bounded{};
  };
  w = elementwise(finite_part, std::move(w));
  // No implementation computes beyond f32, and doubles cannot square much more.
  const Matrix inputs = (batch.x.array().abs() <= kF32Format.largest).select(batch.x, 0);
  BoundedMatrix x = elementwise(model_input, BoundedMatrix::exactly(inputs), model);

  const BoundedMatrix logits =
      widened(product(x, w, kF32Format), model.narrow_unit, model.underflow);
  BoundedMatrix probs = logits;
  std::vector<Loss> losses;
  const Matrix largest_partial_sums = magnitudes(x) * magnitudes(w) + (logits.hi - logits.exact);
  for (Eigen::Index row = 0; row < inputs.rows(); ++row) {
    auto [row_probs, loss] = predict(logits.row(row), batch.labels[row], model);
    // Partial sums of a logit can overflow, and so can the difference of two logits.
    const double largest = std::max(2 * largest_partial_sums.row(row).maxCoeff(),
                                    inputs.row(row).cwiseAbs().maxCoeff());
    if (largest > model.largest) loss.range = Range::kMayOverflow;
    if (!weights_known || inputs.row(row) != batch.x.row(row)) loss.range = Range::kUnknown;
    if (!batch.x.row(row).allFinite()) loss.range = Range::kNotFinite;
    probs.set_row(row, row_probs);
    losses.push_back(loss);
  }
  return {std::move(x), std::move(probs), std::move(losses)};
}

}  // namespace moe::reference

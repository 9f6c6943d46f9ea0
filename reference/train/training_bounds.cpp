#include "reference/train/training_bounds.hpp"

#include "reference/bounds/roundings.hpp"

namespace moe::reference {
namespace {

const Format& single_format() {
  static const Format format = Format::named("f32");
  return format;
}

double narrow_unit(const Format& format) { return format.unit > kUnit ? format.unit : 0; }

// Past this, a rounded logsumexp is no longer rounding but failure, and gets no more room.
constexpr double kMostLogSumExpError = 0.125;
// A probability that could be further off than this has underflowed.
constexpr double kMostExponentError = 2;
// On the way to a logit's gradient: the scale, the sample's share, the division by the count, the
// product with the probability, the subtraction, and one to spare for an unfused softmax.
constexpr double kLogitGradientRoundings = 6;
// Scales, counts and their reciprocals, in f32.
constexpr double kFactorError = 16 * kUnit;

}  // namespace

TrainingArithmetic::TrainingArithmetic(const Format& model, const Format& gradient,
                                       const Summation& summation)
    : model_(model.unit < kUnit ? single_format() : model),
      gradient_(gradient),
      summation_(summation),
      single_(single_format()),
      model_unit_(narrow_unit(model)),
      gradient_unit_(narrow_unit(gradient)) {}

Uncertain TrainingArithmetic::model_weights(const Matrix& master) const {
  const auto through_f32 = [this](double w) { return model_.nearest(single_format().nearest(w)); };
  // A master weight wider than f32 may be rounded in one step, or for an f32 model not at all.
  const auto error = [&](double w) {
    const double other = model_unit_ > 0 ? model_.nearest(w) : w;
    return other == through_f32(w) ? 0 : std::abs(other - through_f32(w));
  };
  return {master.unaryExpr(through_f32), master.unaryExpr(error)};
}

Uncertain TrainingArithmetic::model_inputs(Matrix x) const {
  Matrix error = x.unaryExpr([this](double value) {
    const double size = std::abs(value);
    if (size < single_format().least_normal) return size;
    return size > model_.largest ? model_.unit * size : std::abs(model_.nearest(value) - value);
  });
  return {std::move(x), std::move(error)};
}

Uncertain TrainingArithmetic::logits(const Uncertain& x, const Uncertain& weights) const {
  auto [value, error] = single_.project(single_.operand(x.value), single_.operand(weights.value),
                                        Row::Zero(weights.value.rows()));
  error += x.error * weights.magnitude().transpose();
  error += x.value.cwiseAbs() * weights.error.transpose();
  error.array() += model_unit_ * (value.cwiseAbs() + error).array() + model_.underflow;
  return {std::move(value), std::move(error)};
}

// The softmax is computed in f32, but z - max, the sum, its logarithm, the logsumexp, log p and p
// may each be stored in the model's dtype.
Prediction TrainingArithmetic::predict(const Logits& logits, Eigen::Index label) const {
  const Scores scores = single_.softmax(logits);
  const Bounded& log_sum_exp = scores.log_sum_exp;
  const double log_sum = log_sum_exp.value - logits.value.maxCoeff();
  const Row surprise = (logits.value.maxCoeff() - logits.value) + log_sum;
  const Row slack = std::min(model_unit_ * log_sum_exp.magnitude(), kMostLogSumExpError) +
                    model_unit_ * (2 + log_sum + 2 * surprise);
  const Row factor = slack.min(kMostExponentError).exp();
  Prediction prediction{{scores.full.value, (scores.full.lo / factor - model_.underflow).max(0),
                         scores.full.hi * factor + model_.underflow},
                        {}};
  if (label < 0) return prediction;

  const double error = scores.exponents.error[label] + slack[label] +
                       (kLogError + 2 * kDivisionError) * (1 + surprise[label]);
  Bounded loss{surprise[label], log_sum_exp.lo - logits.value[label] - error,
               log_sum_exp.hi - logits.value[label] + error};
  // As the logarithm of a probability that underflows. Rounding can at most double that.
  if (const double least = std::exp(-loss.hi); least < model_.least_normal) {
    prediction.loss_may_be_infinite = least <= model_.underflow;
    loss.hi = std::max(loss.hi, -std::log(std::max(least - model_.underflow, model_.least_step())));
    loss.lo -= std::log1p(std::min(1.0, model_.underflow * std::exp(loss.lo)));
  }
  prediction.loss = loss;
  return prediction;
}

Logits TrainingArithmetic::logit_gradient(const BoundedRow& probs, Eigen::Index label) const {
  Logits gradient{probs.value, (probs.hi - probs.value).max(probs.value - probs.lo)};
  gradient.value[label] -= 1;
  gradient.error += (compounded(kLogitGradientRoundings, model_unit_) + kFactorError) *
                    (gradient.value.abs() + gradient.error);
  return gradient;
}

Bounded TrainingArithmetic::total_loss(const Bounded& sum, double count, double factor) const {
  return Arithmetic(model_).scaled_sum(sum, count, factor);
}

Bounded TrainingArithmetic::reported_loss(double own, const Format& output) const {
  return output.stored(Bounded::exactly(own)).widened(model_.unit, model_.underflow);
}

double TrainingArithmetic::summation_error() const {
  const Summation& s = summation_;
  // Tensor cores cut each partial sum instead of rounding it.
  const double in_single = compounded(s.terms(), 2 * kUnit) + kFactorError;
  // Slices may be added one by one. There is room for the usual numbers whether or not they are
  // asked for.
  const double usual_slices = std::min(s.micro_batch - 1, kMostLowPrecisionAdditions);
  const double more_slices = std::max(s.slices - 1 - usual_slices, 0.0);
  // Each output's part of a micro-batch's gradient is rounded, and they are added.
  const double in_model = compounded(s.outputs + 1 + more_slices, model_unit_);
  // A running mean rounds twice for each micro-batch.
  const double additions =
      2 * s.accumulation + s.ranks + usual_slices + more_slices * s.accumulation;
  return (1 + in_single) * (1 + in_model) * (1 + compounded(additions, gradient_unit_)) - 1;
}

double TrainingArithmetic::gradient_underflow(double column, double most_share,
                                              double scale) const {
  const Summation& s = summation_;
  const double of_logit_gradients = kLogitGradientRoundings * model_.underflow * column;
  const double of_sums = s.terms() * (model_.underflow + 2 * gradient_.underflow);
  // A mean may first be taken as if no sample were ignored, and be corrected at the end.
  const double correction = s.mean ? s.terms() / s.outputs * most_share : 1;
  return (of_logit_gradients + of_sums) * std::max(correction, 1.0) / scale +
         single_format().underflow;
}

// The norm, its sum with 1e-6, the quotient and the product.
double TrainingArithmetic::clipping_error() const { return compounded(4, gradient_unit_); }

double TrainingArithmetic::combined_storage_error() const {
  return compounded(summation_.micro_batch * summation_.accumulation + summation_.ranks + 4, kUnit);
}

namespace single {

Bounded rounded(const Bounded& x, double count) {
  return single_format().overflowing(
      x.widened(count * kUnit * (1 + count * kUnit), count * single_format().underflow));
}

Bounded sum(const Bounded& a, const Bounded& b, double count) {
  return rounded(a, count) + rounded(b, count);
}

// Each factor of the power has beta's rounding, and one of its own.
Bounded complement(double beta, double power) {
  const double error = power == 1 ? kUnit : compounded(2 * power + 4, kUnit);
  const double product = std::pow(beta, power);
  return rounded(Bounded::around(1 - product, error * product), 1);
}

Bounded quotient(const Bounded& a, const Bounded& b) {
  if (!(b.lo > 0)) return {a.value / b.value, -kInfinity, kInfinity};
  return rounded(a * Bounded{1 / b.value, 1 / b.hi, 1 / b.lo}, kDivisionError / kUnit);
}

// It may be found as a reciprocal root and a division.
Bounded root(const Bounded& x) {
  const Bounded positive = x.at_least(0);
  const Bounded exact{std::sqrt(positive.value), std::sqrt(positive.lo), std::sqrt(positive.hi)};
  return exact.widened(2 * kDivisionError, 0);
}

Bounded norm(const std::vector<Bounded>& values) {
  Bounded squares;
  for (const Bounded& value : values) squares += value.squared();
  return root(rounded(squares, static_cast<double>(values.size()) + 4));
}

}  // namespace single
}  // namespace moe::reference

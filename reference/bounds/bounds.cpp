#include "reference/bounds/bounds.hpp"

#include "reference/bounds/roundings.hpp"

namespace moe::reference {
namespace {

// A softmax may work on z itself and not on z - max: exp2(z c - max c), or exp(z - logsumexp).
// Past this size such forms are no longer rounding but failure, and get no more room.
constexpr double kLargestUnshifted = 0x1p14;

// Routers also write a sigmoid as (1 + tanh(z / 2)) / 2, whose error is absolute. Below this
// score that form has fewer than four bits left, and gets no room.
constexpr double kLeastTanhSigmoid = 0x1p-20;

// Within this, no f32 softmax or sigmoid is near underflow, and exp's error is below 1e-4.
constexpr double kLargestMild = 30;

// The reference's own limits.
constexpr double kLargestExponent = 600;
constexpr double kDoubleUnderflow = 1e-290;
constexpr double kDoubleError = 1e-14;

double relative_error_of_quotient(double denominator_error) {
  return denominator_error < 1 ? denominator_error / (1 - denominator_error) : 1 / kDoubleError;
}

Row exp_or_zero(const Row& exponents) {
  constexpr double kLeast = -kLargestExponent - 100;
  Row results;
  exponentials(exponents.max(kLeast).min(kLargestExponent), 0, results);
  if (exponents.minCoeff() < kLeast) results = (exponents < kLeast).select(0, results);
  return results;
}

Row logistic(const Row& z) {
  const Row small = exp_or_zero(-z.abs());
  return (z < 0).select(small, 1) / (1 + small);
}

// For each element, the sum of all the others. The largest is kept apart, to avoid cancellation.
Row sum_of_others(const Row& terms, Eigen::Index largest) {
  const double rest = terms.head(largest).sum() + terms.tail(terms.size() - largest - 1).sum();
  Row others = (rest - terms).max(0) + terms[largest];
  others[largest] = rest;
  return others;
}

Scores with_underflow(BoundedRow relative, BoundedRow full, double underflow) {
  relative.lo = (relative.lo - kDoubleUnderflow).max(0);
  relative.hi += kDoubleUnderflow;
  full.lo = (full.lo - underflow).max(0);
  full.hi += underflow;
  return {std::move(full), std::move(relative), underflow, {}, {}};
}

}  // namespace

Arithmetic::Arithmetic(const Format& compute)
    : compute_(compute), low_unit_(compute.unit > kUnit ? compute.unit : 0) {}

double Arithmetic::operand_error(double value) const {
  const double size = std::abs(value);
  if (!std::isfinite(value)) return 0;
  if (size < compute_.least_normal) return std::min(size, compute_.underflow);
  return compute_.has_digits_for(value) ? 0 : compute_.unit * size;
}

Bounded Arithmetic::operand(double value) const {
  return compute_.overflowing(Bounded::around(value, operand_error(value)));
}

bool Arithmetic::holds_all(const RowSurvey& values) const {
  return compute_.has_digits_for(values.all_digits) &&
         values.least_nonzero_size >= compute_.least_normal;
}

Logits Arithmetic::operands(const Row& values) const {
  if (holds_all(survey(values))) return {values, Row::Zero(values.size())};
  return {values, values.unaryExpr([this](double value) { return operand_error(value); })};
}

Operand Arithmetic::operand(Matrix values) const {
  const auto all_fit = [&](const Format& format) {
    return std::all_of(values.data(), values.data() + values.size(),
                       [&](double value) { return format.has_digits_for(value); });
  };
  Operand result{{},
                 values.cwiseAbs(),
                 (values.array() != 0).cast<double>().rowwise().sum(),
                 !all_fit(compute_),
                 all_fit(Format::named("tf32"))};
  result.value = std::move(values);
  return result;
}

Bounded Arithmetic::rounded(const Bounded& x, double count) const {
  const double first_order = count * compute_.unit;
  return compute_.overflowing(x.widened(first_order * (1 + first_order), compute_.underflow));
}

double Arithmetic::sum_error(double terms) const {
  const double additions = std::max(terms - 1, 0.0);
  return compounded(additions, kUnit) +
         compounded(std::min(additions, kMostLowPrecisionAdditions), low_unit_);
}

// In a narrow format, the reciprocal and the product are each rounded.
double Arithmetic::division_error() const { return kDivisionError + 2 * low_unit_; }

Logits Arithmetic::softcap(const Logits& logits, double cap) const {
  const auto capped = [=](double logit) { return cap * std::tanh(logit / cap); };
  // The cap is rounded, and so are its reciprocal and the product.
  const Row size = logits.value.abs().min(compute_.largest);
  const Row argument_error = logits.error + (3 * compute_.unit + kDivisionError) * size;
  const Row value = logits.value.unaryExpr(capped);
  const Row nearer_zero = (logits.value.abs() - argument_error).unaryExpr(capped);
  // A tanh built from exp has an absolute error, however small its result.
  return {value, (value.abs() - nearer_zero) + 3 * compute_.unit * value.abs() +
                     (kTanhError + kExpError + compute_.underflow) * cap};
}

Logits Arithmetic::add_noise(const Logits& logits, const Row& noise, double epsilon) const {
  const Row term = 2 * epsilon * noise;
  const double offset = 1 - epsilon;
  // Two additions in either order, and the roundings of epsilon, the noise and their product.
  const Row size = 2 * logits.value.abs() + 3 * std::abs(offset) + epsilon + 5 * term.abs();
  return {logits.value + offset + term, logits.error + compute_.unit * size + compute_.underflow};
}

std::pair<Matrix, Matrix> Arithmetic::project(const Operand& x, const Operand& weight,
                                              const Row& bias) const {
  // Tensor cores cut each partial sum instead of rounding it.
  const bool tensor_cores = low_unit_ > 0 || (x.short_significands && weight.short_significands);
  const double unit = tensor_cores ? 2 * kUnit : kUnit;
  const double operand_roundings = (x.rounded ? 1 : 0) + (weight.rounded ? 1 : 0);
  const double per_product = compounded(operand_roundings, compute_.unit) + low_unit_;
  const Row weight_sums = weight.magnitude.rowwise().sum();
  const Row bias_error = operands(bias).error;

  Matrix value = x.value * weight.value.transpose();
  Matrix error = x.magnitude * weight.magnitude.transpose();
  for (Eigen::Index t = 0; t < value.rows(); ++t) {
    const Row dot = value.row(t);
    const Row magnitude = error.row(t);
    const Row z = dot + bias;
    // Adding a zero is exact, which is what makes the bound tight on sparse inputs.
    const Row terms = weight.nonzeros.min(x.nonzeros[t]);
    const Row accumulated = (terms + 1) * unit;
    const Row of_sum =
        accumulated * (1 + accumulated) * (magnitude * (1 + per_product) + bias.abs());
    const Row of_underflow =
        compute_.underflow * (x.magnitude.row(t).sum() + weight_sums + terms + 2);
    value.row(t) = z;
    error.row(t) = (per_product * magnitude + of_sum + bias_error + of_underflow +
                    low_unit_ * (dot.abs() + z.abs())) *
                   (1 + 2 * low_unit_);
  }
  return {std::move(value), std::move(error)};
}

double Arithmetic::numerator_error(double sum) const {
  return kExpError + compute_.unit * (2 + std::log(sum));
}

double Arithmetic::common_error(double terms, double log_sum_exp) const {
  return relative_error_of_quotient(sum_error(terms)) + division_error() +
         compute_.unit * std::min(std::abs(log_sum_exp), kLargestUnshifted);
}

bool Arithmetic::is_mild(const RowSurvey& logits) const {
  return low_unit_ == 0 && !logits.has_nan && logits.largest_size <= kLargestMild &&
         holds_all(logits);
}

void Arithmetic::mild_softmax(const Row& logits, double largest, const Row& numerators,
                              const Exponentials& sums, std::span<const int64_t> chosen,
                              Scores& scores) const {
  constexpr double kPerArgument = kUnit + kExpErrorPerArgument;
  const double sum = sums.sum;
  const double base = numerator_error(sum);
  const auto slack = base + kPerArgument * (largest - logits).max(logits.abs());
  // exp(±slack) is 1 ± slack + slack² / 2, as slack is below 1e-4.
  const double first_order = base * sum + kPerArgument * sums.sum_by_argument;
  const double second_order = first_order * first_order / sum / 2;
  const double common = common_error(static_cast<double>(logits.size()), largest + std::log(sum));

  const Eigen::Index count = std::ssize(chosen);
  for (BoundedRow* row : {&scores.relative, &scores.full}) {
    for (Row* part : {&row->value, &row->lo, &row->hi}) part->resize(count);
  }
  scores.underflow = 2 * compute_.underflow;
  const double inverse_sum = 1 / sum;
  for (Eigen::Index i = 0; i < count; ++i) {
    const double numerator = numerators[chosen[i]];
    const double own = slack.coeff(chosen[i]);
    const double least = numerator * (1 - own + own * own / 2);
    const double most = numerator * (1 + own + own * own / 2);
    const double lo = least / ((least + (sum + first_order + second_order - most)) * (1 + common));
    const double hi = most * (1 + common) / (most + (sum - first_order + second_order - least));
    scores.relative.set(i, Bounded{numerator, least, most} * inverse_sum);
    scores.full.set(i, {numerator * inverse_sum, lo - scores.underflow, hi + scores.underflow});
  }
}

Scores Arithmetic::softmax(const Logits& logits) const {
  const Row& z = logits.value;
  const double largest = z.maxCoeff();
  const Row shifted = (z - largest).max(-std::numeric_limits<double>::max());
  const Row numerator = exp_or_zero(shifted);
  const double sum = numerator.sum();
  const double log_sum_exp = largest + std::log(sum);

  // Each numerator's error, as an error of its exponent.
  const Row argument = (-shifted).max(z.abs().min(kLargestUnshifted));
  const Row slack = logits.error + (kUnit + kExpErrorPerArgument) * argument -
                    3 * low_unit_ * shifted + numerator_error(sum);
  Eigen::Index top = 0;
  const double shift = (shifted - slack).maxCoeff(&top);
  const Row least = exp_or_zero(shifted - slack - shift);
  const Row most = exp_or_zero(shifted + slack - shift);
  const double least_sum = least.sum();
  const double most_sum = most.sum();

  // A probability is least when its own numerator is, and all the others are greatest.
  const Row most_others = sum_of_others(most, top);
  BoundedRow quotient{numerator / sum,
                      least / (least + most_others + kDoubleError * most_others[top]),
                      most / (most + sum_of_others(least, top))};
  const double denominator_error = sum_error(static_cast<double>(z.size()));
  const double common = common_error(static_cast<double>(z.size()), log_sum_exp);
  BoundedRow full{quotient.value, quotient.lo / (1 + common), quotient.hi * (1 + common)};
  if (most_sum < 2 * least_sum) {
    const double scale = std::exp(shift) / sum;
    quotient.lo = least * scale;
    quotient.hi = most * scale;
  }
  // Both the numerator and the quotient may underflow.
  Scores scores = with_underflow(std::move(quotient), std::move(full), 2 * compute_.underflow);

  scores.exponents = {z - largest, slack};

  const Bounded of_numerators{log_sum_exp, largest + shift + std::log(least_sum),
                              most.maxCoeff() < std::exp(kLargestExponent - 1)
                                  ? largest + shift + std::log(most_sum)
                                  : largest + (shifted + slack).maxCoeff() + std::log(z.size())};
  const double of_log = relative_error_of_quotient(denominator_error) + kDivisionError +
                        (kLogError + low_unit_) * (1 + std::log(sum));
  scores.log_sum_exp = rounded(of_numerators.widened(0, of_log));
  return scores;
}

Scores Arithmetic::sigmoid(const Logits& logits) const {
  const Row& z = logits.value;
  const Row size = z.abs().min(compute_.largest);
  const Row slack =
      logits.error + (kExpErrorPerArgument + 2 * low_unit_) * size + kExpError + compute_.unit;
  const double after_exp = compute_.unit + division_error();
  const Row value = logistic(z);
  const Row of_tanh = (value >= kLeastTanhSigmoid).cast<double>() * kUnit;
  const BoundedRow bounded{value, (logistic(z - slack) * (1 - after_exp)).min(value - of_tanh),
                           (logistic(z + slack) * (1 + after_exp)).max(value + of_tanh)};
  // exp(-z) overflows f16 while the score is still a subnormal of it.
  Scores scores =
      with_underflow(bounded, bounded, std::max(2 * compute_.underflow, 1 / compute_.largest));
  scores.exponents = {z, slack + after_exp};
  return scores;
}

Scores Arithmetic::identity(const Logits& logits) const {
  BoundedRow scores{logits.value, logits.value, logits.value};
  for (Eigen::Index i = 0; i < logits.value.size(); ++i) {
    scores.set(i, compute_.overflowing(logits[i]));
  }
  return {scores, scores, 0, {}, {}};
}

Bounded Arithmetic::add_bias(const Bounded& score, double bias) const {
  return bias == 0 ? score : rounded(score + Bounded::around(bias, operand_error(bias)));
}

double Arithmetic::recovery_error(const Bounded& score, double bias) const {
  const double size = score.magnitude();
  if (bias == 0 || std::isinf(size)) return 0;
  // The rounded bias is itself a candidate for the rounded key, which limits what can be lost.
  return std::min(size + operand_error(bias), compute_.unit * (size + std::abs(bias))) +
         compute_.unit * size;
}

Bounded Arithmetic::share(const Bounded& part, const Bounded& rest, double terms) const {
  const auto ratio = [](double own, double others, double if_empty) {
    return own + others > 0 ? own / (own + others) : if_empty;
  };
  const Bounded exact{ratio(part.value, rest.value, 0), ratio(part.lo, rest.hi, 0),
                      ratio(part.hi, rest.lo, 1)};
  // One more unit covers the 1e-20 that frameworks add to a sum of at least 1e-12.
  const double error = relative_error_of_quotient(sum_error(terms)) + division_error() + kUnit;
  return exact.widened(error, compute_.underflow).at_least(0);
}

WeightedSum Arithmetic::weighted_sum(const Row& weights, const Matrix& rows) const {
  Row value = Row::Zero(rows.cols());
  Row magnitude = value;
  Row exact_magnitude = value;
  Row row;
  Row largest_operand = value;
  for (Eigen::Index j = 0; j < rows.rows(); ++j) {
    row = rows.row(j);
    const double weight = std::abs(weights[j]);
    const double most_weight = weight + operand_error(weights[j]);
    value += weights[j] * row;
    exact_magnitude += weight * row.abs();
    magnitude += most_weight * row.abs();
    if (!holds_all(survey(row))) magnitude += most_weight * operands(row).error;
    largest_operand = largest_operand.max(row.abs().max(weight));
  }
  // Each product and each addition may underflow.
  Row error =
      (magnitude - exact_magnitude) + 2 * compute_.underflow * static_cast<double>(rows.rows());
  // One rounding of a term's product, and one for each addition that it passes through.
  error += compounded(static_cast<double>(rows.rows()), compute_.unit) * magnitude;
  // No partial sum exceeds that of all the terms of one sign.
  const Row largest_sum = (magnitude + value.abs()) / 2 + error;
  return {{value, value - error, value + error},
          largest_sum.max(largest_operand) > compute_.largest};
}

Bounded Arithmetic::scaled_sum(const Bounded& sum, double terms, double scale) const {
  const double error = sum_error(terms) + 2 * division_error();
  const Bounded total = sum.widened(error, terms * compute_.underflow);
  Bounded result = rounded(total * scale, 4);
  if (total.hi > compute_.largest) result.hi = kInfinity;  // it overflowed before the division
  return result;
}

// The factor, the quotient, and two products.
double capacity_product_error() { return compounded(4, kUnit); }

}  // namespace moe::reference

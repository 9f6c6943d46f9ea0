#include "reference/train/optimizer.hpp"

namespace moe::reference {
namespace {

constexpr double kClipEpsilon = 1e-6;
// A term meets its attribute's rounding, a product, and additions; more where constants such as
// lr (1 - dampening) / scale are folded first.
constexpr double kTermRoundings = 6;

// After `count` roundings to f32, each of which may underflow.
inline Bounded in_f32(const Bounded& x, double count) {
  const double error = count * kUnit * (1 + count * kUnit);
  return overflowing(widened(x, error, count * kF32Format.underflow), kF32Format);
}

// 1 - beta^power. Each factor of the power has beta's rounding, and one of its own.
Bounded complement(double beta, double power = 1) {
  const double error = power == 1 ? kUnit : compounded(2 * power + 4, kUnit);
  const double product = std::pow(beta, power);
  return in_f32(Bounded::around(1 - product, error * product), 1);
}

Bounded quotient(const Bounded& a, const Bounded& b) {
  if (!(b.lo > 0)) return {a.exact / b.exact, -kInfinity, kInfinity};
  return in_f32(a * Bounded{1 / b.exact, 1 / b.hi, 1 / b.lo}, kDivisionError / kUnit);
}

// It may be found as a reciprocal root and a division.
Bounded root(const Bounded& x) {
  const auto exact_root = [](double value) { return std::sqrt(value); };
  return widened(increasing(exact_root, nonnegative(x)), 2 * kDivisionError, 0);
}

// beta * old + (1 - beta) * next, which may also be written old + (1 - beta) * (next - old).
Bounded moving_average(const Bounded& old, const Bounded& next, double beta) {
  const double of_old = in_f32(Bounded::exactly(old.magnitude()), kTermRoundings).hi;
  const Bounded average = old * beta + in_f32(complement(beta) * next, kTermRoundings);
  return widened(average, 0, std::isinf(of_old) ? 0 : of_old - old.magnitude());
}

}  // namespace

BoundedMatrix clipped(BoundedMatrix gradient, double clip_norm, const Format& format) {
  if (clip_norm == 0) return gradient;
  Bounded squares;
  for (Eigen::Index i = 0; i < gradient.exact.size(); ++i) squares += squared(gradient[i]);
  const Bounded norm = root(in_f32(squares, static_cast<double>(gradient.exact.size()) + 4));
  const Bounded ratio = quotient(in_f32(Bounded::exactly(clip_norm), kTermRoundings),
                                 in_f32(norm, 2) + in_f32(Bounded::exactly(kClipEpsilon), 2));
  // In the gradient's format: the norm, its sum with 1e-6, the quotient and the product.
  const Bounded factor = nonnegative(
      minimum(widened(ratio, compounded(4, format.narrow_unit), 0), Bounded::exactly(1)));
  return elementwise(in_f32, std::move(gradient) * factor, kTermRoundings);
}

double Optimizer::prior_velocity(const Parameter& before) const {
  if (adam) return 0;
  return momentum * before.velocity.magnitude() + weight_decay * before.weight.magnitude();
}

Parameter Optimizer::step(const Parameter& before, const Bounded& gradient, int64_t count,
                          double velocity_error) const {
  Parameter after;
  const Bounded decay = before.weight * weight_decay;
  Bounded change;
  if (adam) {
    after.velocity = moving_average(before.velocity, gradient, beta1);
    after.variance = moving_average(before.variance, in_f32(squared(gradient), 1), beta2);
    const auto corrected = [&](const Bounded& moment, double beta) {
      const auto power = static_cast<double>(count);
      return bias_correction ? quotient(moment, complement(beta, power)) : moment;
    };
    const Bounded denominator = root(corrected(after.variance, beta2)) + Bounded::exactly(eps);
    const Bounded ratio = quotient(corrected(after.velocity, beta1), in_f32(denominator, 4));
    change = in_f32(ratio, kTermRoundings) + in_f32(decay, kTermRoundings);
  } else {
    const Bounded kept = before.velocity * momentum;
    const Bounded added = complement(dampening) * (in_f32(gradient, 3) + in_f32(decay, 3));
    change =
        widened(in_f32(kept, kTermRoundings) + in_f32(added, kTermRoundings), 0, velocity_error);
    after.velocity = change;
  }
  // Decay may be applied as w (1 - lr * weight_decay), which rounds the weight twice more.
  after.weight =
      in_f32(before.weight, weight_decay != 0 ? 3 : 1) + in_f32(change * -lr, kTermRoundings);
  return after;
}

}  // namespace moe::reference

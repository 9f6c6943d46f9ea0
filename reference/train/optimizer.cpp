#include "reference/train/optimizer.hpp"

namespace moe::reference {
namespace {

constexpr double kClipEpsilon = 1e-6;
// A term meets its attribute's rounding, a product, and additions; more where constants such as
// lr (1 - dampening) / scale are folded first.
constexpr double kTermRoundings = 6;

// beta * old + (1 - beta) * fresh, which may also be written old + (1 - beta) * (fresh - old).
Bounded moving_average(const Bounded& old, const Bounded& fresh, double beta) {
  const double of_old = single::rounded(Bounded::exactly(old.magnitude()), kTermRoundings).hi;
  const Bounded average =
      old * beta + single::rounded(single::complement(beta) * fresh, kTermRoundings);
  return average.widened(0, std::isinf(of_old) ? 0 : of_old - old.magnitude());
}

}  // namespace

std::vector<Bounded> clipped(std::vector<Bounded> gradient, double clip_norm, double factor_error) {
  if (clip_norm == 0) return gradient;
  const Bounded ratio =
      single::quotient(single::rounded(Bounded::exactly(clip_norm), kTermRoundings),
                       single::sum(single::norm(gradient), Bounded::exactly(kClipEpsilon), 2))
          .widened(factor_error, 0);
  const Bounded factor{std::min(ratio.value, 1.0), std::clamp(ratio.lo, 0.0, 1.0),
                       std::min(ratio.hi, 1.0)};
  for (Bounded& element : gradient) element = single::rounded(element * factor, kTermRoundings);
  return gradient;
}

double Optimizer::carried(const Parameter& before) const {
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
    after.variance = moving_average(before.variance, single::rounded(gradient.squared(), 1), beta2);
    const auto corrected = [&](const Bounded& moment, double beta) {
      const auto power = static_cast<double>(count);
      return bias_correction ? single::quotient(moment, single::complement(beta, power)) : moment;
    };
    const Bounded denominator =
        single::root(corrected(after.variance, beta2)) + Bounded::exactly(eps);
    change = single::sum(
        single::quotient(corrected(after.velocity, beta1), single::rounded(denominator, 4)), decay,
        kTermRoundings);
  } else {
    const Bounded fresh = single::complement(dampening) * single::sum(gradient, decay, 3);
    change = after.velocity =
        single::sum(before.velocity * momentum, fresh, kTermRoundings).widened(0, velocity_error);
  }
  // Decay may be applied as w (1 - lr * weight_decay), which rounds the weight twice more.
  after.weight = single::rounded(before.weight, weight_decay != 0 ? 3 : 1) +
                 single::rounded(change * -lr, kTermRoundings);
  return after;
}

}  // namespace moe::reference

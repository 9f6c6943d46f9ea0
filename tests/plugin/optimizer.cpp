#include "tests/plugin/optimizer.hpp"

#include <cmath>

namespace variants {

void clip(const moe_call& call, Floats& gradient) {
  const auto limit = static_cast<float>(moe_real(&call, "clip_norm", 0));
  if (limit == 0) return;
  float squares = 0;
  for (const float g : gradient) squares += g * g;
  const float factor = limit / (std::sqrt(squares) + 1e-6F);
  for (float& g : gradient) g *= plays("always_clips") ? factor : std::min(1.0F, factor);
}

void MasterWeights::update(const moe_call& call, const Floats& gradient) {
  const auto number = [&](const char* name) {
    return static_cast<float>(moe_real(&call, name, 0));
  };
  const float lr = number("lr");
  const float decay = number("weight_decay");
  const float beta1 = number("beta1");
  const float beta2 = number("beta2");
  const bool adam = moe_is(&call, "optimizer", "adam") != 0;
  const bool corrected = moe_integer(&call, "bias_correction", 1) != 0;
  const auto count = static_cast<float>(++steps);
  for (size_t i = 0; i < weights.size(); ++i) {
    const bool coupled = !adam || plays("adam_decay_in_gradient");
    const float g = gradient[i] + (coupled ? decay * weights[i] : 0);
    if (!adam) {
      const bool undamped = steps == 1 && plays("first_step_undamped");
      velocity[i] = number("momentum") * velocity[i] + (undamped ? 1 : 1 - number("dampening")) * g;
      weights[i] -= lr * velocity[i];
      continue;
    }
    velocity[i] += (1 - beta1) * (g - velocity[i]);
    variance[i] = beta2 * variance[i] + (1 - beta2) * g * g;
    const float step_size = lr / (corrected ? 1 - std::pow(beta1, count) : 1);
    const float root = std::sqrt(corrected ? 1 - std::pow(beta2, count) : 1);
    const float denominator = plays("eps_before_correction")
                                  ? (std::sqrt(variance[i]) + number("eps")) / root
                                  : std::sqrt(variance[i]) / root + number("eps");
    if (!coupled) weights[i] *= 1 - lr * decay;
    weights[i] -= step_size * (velocity[i] / denominator);
  }
}

}  // namespace variants

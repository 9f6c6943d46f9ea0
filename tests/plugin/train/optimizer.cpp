#include "tests/plugin/train/optimizer.hpp"

#include <algorithm>
#include <cmath>

namespace variants::optimizer {
namespace {

void sgd(Settings s, State& state, const Floats& gradient) {
  for (size_t i = 0; i < gradient.size(); ++i) {
    const float g = gradient[i] + s.weight_decay * state.weights[i];
    state.velocity[i] = s.momentum * state.velocity[i] + (1 - s.dampening) * g;
    state.weights[i] -= s.lr * state.velocity[i];
  }
}

float adam_denominator(float variance, float correction, float eps) {
  return std::sqrt(variance) / correction + eps;
}

void adam(Settings s, State& state, const Floats& gradient) {
  const auto count = static_cast<float>(state.updates);
  const float step_size = s.lr / (s.bias_correction ? 1 - std::pow(s.beta1, count) : 1);
  const float correction = std::sqrt(s.bias_correction ? 1 - std::pow(s.beta2, count) : 1);
  for (size_t i = 0; i < gradient.size(); ++i) {
    const float g = gradient[i];
    state.velocity[i] += (1 - s.beta1) * (g - state.velocity[i]);
    state.variance[i] = s.beta2 * state.variance[i] + (1 - s.beta2) * g * g;
    const float denominator = steps.adam_denominator(state.variance[i], correction, s.eps);
    state.weights[i] *= 1 - s.lr * s.weight_decay;
    state.weights[i] -= step_size * (state.velocity[i] / denominator);
  }
}

}  // namespace

constexpr Steps legal{
    .clip_factor = [](float ratio) { return std::min(1.0F, ratio); },
    .sgd = sgd,
    .adam = adam,
    .adam_denominator = adam_denominator,
};
Steps steps = legal;

void clip(const moe_call& call, Floats& gradient) {
  const float limit = float_attribute(call, "clip_norm", 0);
  if (limit == 0) return;
  float squares = 0;
  for (const float g : gradient) squares += g * g;
  const float factor = steps.clip_factor(limit / (std::sqrt(squares) + 1e-6F));
  for (float& g : gradient) g *= factor;
}

void update(const moe_call& call, State& state, const Floats& gradient) {
  ++state.updates;
  if (moe_is(&call, "optimizer", "adam") != 0) {
    steps.adam(Settings{call}, state, gradient);
  } else {
    steps.sgd(Settings{call}, state, gradient);
  }
}

}  // namespace variants::optimizer

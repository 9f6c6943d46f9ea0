#include <cmath>

#include "tests/plugin/common/variant.hpp"
#include "tests/plugin/train/optimizer.hpp"

namespace variants::optimizer {
namespace {

// A gradient below the limit is scaled up to it.
VARIANT(always_clips) {
  steps.clip_factor = [](float ratio) { return ratio; };
}

// SGD's first step has no dampening.
VARIANT(first_step_undamped) {
  steps.sgd = [](Settings s, State& state, const Floats& gradient) {
    if (state.updates == 1) s.dampening = 0;
    legal.sgd(s, state, gradient);
  };
}

// Adam adds the weight decay to the gradient, though it should be decoupled.
VARIANT(adam_decay_in_gradient) {
  steps.adam = [](Settings s, State& state, const Floats& gradient) {
    Floats coupled = gradient;
    for (size_t i = 0; i < coupled.size(); ++i) coupled[i] += s.weight_decay * state.weights[i];
    s.weight_decay = 0;
    legal.adam(s, state, coupled);
  };
}

// Adam adds epsilon before it corrects the variance's bias.
VARIANT(eps_before_correction) {
  steps.adam_denominator = [](float variance, float correction, float eps) {
    return (std::sqrt(variance) + eps) / correction;
  };
}

}  // namespace
}  // namespace variants::optimizer

// Clipping, SGD and Adam, in the forms that PyTorch uses.
#pragma once

#include "tests/plugin/common/arithmetic.hpp"

namespace variants::optimizer {

struct Settings {
  const moe_call& call;
  float lr = float_attribute(call, "lr", 0);
  float weight_decay = float_attribute(call, "weight_decay", 0);
  float momentum = float_attribute(call, "momentum", 0);
  float dampening = float_attribute(call, "dampening", 0);
  float beta1 = float_attribute(call, "beta1", 0);
  float beta2 = float_attribute(call, "beta2", 0);
  float eps = float_attribute(call, "eps", 0);
  bool bias_correction = moe_integer(&call, "bias_correction", 1) != 0;
};

struct State {
  Floats weights;
  Floats velocity;
  Floats variance;
  int updates = 0;  // with the one under way
};

struct Steps {
  // What the gradient is multiplied by, given the limit over its norm.
  float (*clip_factor)(float ratio);
  void (*sgd)(Settings, State&, const Floats& gradient);
  void (*adam)(Settings, State&, const Floats& gradient);
  // `correction` is the square root of the variance's bias correction.
  float (*adam_denominator)(float variance, float correction, float eps);
};
extern const Steps legal;
extern Steps steps;

void clip(const moe_call& call, Floats& gradient);
void update(const moe_call& call, State& state, const Floats& gradient);

}  // namespace variants::optimizer

// Clipping, SGD and Adam, one element at a time.
#pragma once

#include "reference/bounds/rounding.hpp"

namespace moe::reference {

// The gradient times min(1, clip_norm / (its norm + 1e-6)); as it is if `clip_norm` is 0.
// The factor may be found in the gradient's format.
BoundedMatrix clipped(BoundedMatrix gradient, double clip_norm, const Format& format);

// One weight and its moments. `velocity` is Adam's m.
struct Parameter {
  Bounded weight;
  Bounded velocity;
  Bounded variance;
};

struct Optimizer {
  bool adam = false;
  double lr = 0;
  double momentum = 0;
  double dampening = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  bool bias_correction = true;
  double weight_decay = 0;

  // The `count`-th applied step, from 1. `velocity_error` is what SGD's velocity may gain or lose
  // by also being the accumulator.
  Parameter step(const Parameter& before, const Bounded& gradient, int64_t count,
                 double velocity_error = 0) const;

  // The magnitude of what SGD's velocity holds before any gradient is added; 0 under Adam.
  double prior_velocity(const Parameter& before) const;
};

}  // namespace moe::reference

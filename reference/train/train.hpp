// A linear classifier's losses and gradient, over a whole global batch at once.
#pragma once

#include <vector>

#include "reference/bounds/sums.hpp"
#include "reference/permute/permute.hpp"

namespace moe::reference {

// Row i * outputs + o is output o of sample i.
struct Batch {
  Matrix x;
  Indices labels;  // -1 to ignore
  int64_t outputs = 1;
};

// Each row's factor in the objective: 0 if it is ignored, else 1 or 1 / its output's count.
Row objective_shares(const Batch& batch, bool mean);

// From best to worst.
enum class Range : uint8_t {
  kWithin,
  kMayOverflow,  // an input or a logit may leave the model's range
  kUnknown,      // a weight has left it, or an input is past f32's range
  kNotFinite     // an input is infinite or NaN, and so is the loss
};

// Of one row, or the sum of several.
struct Loss {
  Bounded value;
  bool may_be_infinite = false;  // as the logarithm of a probability that became 0
  Range range = Range::kWithin;
};

struct ForwardPass {
  BoundedMatrix x;  // zero where the input is not finite
  BoundedMatrix probs;
  std::vector<Loss> losses;
};

// `model` is f32 or narrower, and the weights are rounded to it from `master`.
ForwardPass forward_pass(const Matrix& master, const Batch& batch, const Format& model);

// How the samples' terms are added into a gradient, which limits its roundings.
struct Summation {
  Format model;
  Format gradient;
  double outputs = 1;
  double micro_batch = 1;  // the samples of the largest
  double accumulation = 1;
  double ranks = 1;
  bool mean = true;
  double slices = 1;
};

struct Gradient {
  BoundedMatrix values;  // unscaled, [classes, width]
  Matrix magnitudes;     // of each element's terms
  bool is_known = true;
  bool may_overflow = false;
  bool must_overflow = false;
};

// The gradient of the sum of shares times losses, as computed under the loss scale `scale`.
Gradient backward_pass(const ForwardPass& forward, const Batch& batch, const Row& shares,
                       const Bounded& scale, const Summation& summation);

}  // namespace moe::reference

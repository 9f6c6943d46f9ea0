// A linear classifier's losses and gradient, over a whole global batch at once.
#pragma once

#include <vector>

#include "reference/permute/permute.hpp"
#include "reference/train/training_bounds.hpp"

namespace moe::reference {

// Row i * outputs + o is output o of sample i.
struct Batch {
  Matrix x;
  Indices labels;  // -1 to ignore
  int64_t outputs = 1;
};

// Each row's factor in the objective: 0 if it is ignored, else 1 or 1 / its output's count.
Row objective_shares(const Batch& batch, bool mean);

struct ForwardPass {
  enum class Range : uint8_t {
    kWithin,
    kMayOverflow,  // an input or a logit may leave the model's range
    kUnknown,      // a weight has left it, or an input is past f32's range
    kNotFinite     // an input is infinite or NaN, and so is the loss
  };

  Uncertain x;  // zero where the input is not finite
  std::vector<Range> ranges;
  std::vector<Prediction> predictions;
};

ForwardPass forward_pass(const TrainingArithmetic& arithmetic, const Matrix& master,
                         const Batch& batch);

struct Gradient {
  std::vector<Bounded> values;  // unscaled, by class and then by column
  Row magnitudes;               // of each element's terms
  bool is_known = true;
  bool may_overflow = false;
  bool must_overflow = false;
};

// The gradient of the sum of shares times losses, as computed under the loss scale `scale`.
Gradient backward_pass(const TrainingArithmetic& arithmetic, const ForwardPass& forward,
                       const Batch& batch, const Row& shares, const Bounded& scale);

}  // namespace moe::reference

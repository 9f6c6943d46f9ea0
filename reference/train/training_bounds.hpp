// The error bounds of `train`, explained in docs/bounds.md.
#pragma once

#include <vector>

#include "reference/bounds/bounds.hpp"

namespace moe::reference {

// One sample's prediction.
struct Prediction {
  BoundedRow probs;
  Bounded loss;
  bool loss_may_be_infinite = false;  // as the logarithm of a probability that became 0
};

// A matrix whose elements each have an absolute error.
struct Uncertain {
  Matrix value;
  Matrix error;

  Matrix magnitude() const { return value.cwiseAbs() + error; }
};

// What is known of the way from samples' terms to a gradient, which limits its roundings.
struct Summation {
  double outputs = 1;
  double micro_batch = 1;  // the samples of the largest
  double accumulation = 1;
  double ranks = 1;
  bool mean = true;
  double slices = 1;

  double terms() const { return outputs * micro_batch * accumulation * ranks; }
};

// The rounding that an implementation may do with one model dtype and one `gradient_dtype`.
class TrainingArithmetic {
 public:
  TrainingArithmetic(const Format& model, const Format& gradient, const Summation& summation);

  const Format& model() const { return model_; }
  const Format& gradient() const { return gradient_; }

  // As the model sees them. Master weights past its range become infinite.
  Uncertain model_weights(const Matrix& master) const;
  Uncertain model_inputs(Matrix x) const;

  Uncertain logits(const Uncertain& x, const Uncertain& weights) const;
  Prediction predict(const Logits& logits, Eigen::Index label) const;
  Logits logit_gradient(const BoundedRow& probs, Eigen::Index label) const;

  // `count` losses with this sum, times `factor`.
  Bounded total_loss(const Bounded& sum, double count, double factor) const;
  // A loss that was reported as `own`, before it was rounded for that.
  Bounded reported_loss(double own, const Format& output) const;

  // The error that scaling, rounding and summing add to a gradient, relative to its terms.
  double summation_error() const;
  // The absolute error from underflow, for inputs whose magnitudes in one column sum to `column`.
  // `most_share` is the largest factor that a sample has in the objective.
  double gradient_underflow(double column, double most_share, double scale) const;
  // Clipping may be done in the gradient's dtype: its error, relative to each element.
  double clipping_error() const;
  // Where gradients accumulate in the velocity: its error, relative to all that it holds.
  double combined_storage_error() const;

 private:
  Format model_;
  Format gradient_;
  Summation summation_;
  Arithmetic single_;
  double model_unit_;  // 0 unless the format is narrower than f32
  double gradient_unit_;
};

// The optimizer's arithmetic, all in f32.
namespace single {

// After `count` roundings.
Bounded rounded(const Bounded& x, double count);
// a + b, in a formula where each meets up to `count` roundings.
Bounded sum(const Bounded& a, const Bounded& b, double count);
// 1 - beta^power, for an attribute beta that may be rounded first.
Bounded complement(double beta, double power = 1);
Bounded quotient(const Bounded& a, const Bounded& b);
Bounded root(const Bounded& x);
Bounded norm(const std::vector<Bounded>& values);

}  // namespace single
}  // namespace moe::reference

// Follows one rank's outputs from step to step, and says at each what is legal from there.
#pragma once

#include "suites/operations/train/problem.hpp"

namespace moe::train {

using Parameters = std::vector<reference::Parameter>;

// The reference's view of one step, from the implementation's own previous weights.
struct Step {
  int64_t index;
  reference::Bounded scale;
  reference::Batch batch;
  reference::Row shares;
  reference::ForwardPass forward;
  reference::Gradient gradient;

  // The sum of the losses of one output's counted rows in a micro-batch, and their number.
  struct Losses : reference::Loss {
    int64_t count = 0;
  };
  Losses losses(const MicroBatch& part, int64_t output) const;
};

// The names of the outputs that a parameter has, with its members.
inline constexpr std::array<std::pair<const char*, reference::Bounded reference::Parameter::*>, 3>
    kStateOutputs{{{"weights", &reference::Parameter::weight},
                   {"velocity", &reference::Parameter::velocity},
                   {"variance", &reference::Parameter::variance}}};

class Trajectory {
 public:
  Trajectory(const Problem& problem, size_t rank);

  Step evaluate(int64_t step, const reference::Bounded& scale) const;

  // What the optimizer received, according to the implementation's outputs.
  reference::BoundedMatrix own_gradient(int64_t step) const;

  const Parameters& state() const { return state_; }
  Parameters updated(const Step& step, const reference::BoundedMatrix& gradient) const;

  // Takes the step's own outputs as the state. Those that it lacks are carried as `legal`.
  void advance(int64_t step, bool skipped, Parameters legal);

 private:
  const Problem& problem_;
  size_t rank_;
  Parameters state_;
  int64_t applied_ = 0;
};

}  // namespace moe::train

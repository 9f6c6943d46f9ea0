#include "suites/operations/train/trajectory.hpp"

#include "harness/core/interrupt.hpp"

namespace moe::train {

using reference::Bounded;
using reference::BoundedMatrix;

namespace {

// With more dampening, too little of a gradient reaches the velocity to be recovered from it.
constexpr double kLeastRecoverableShare = 0.1;

// Where gradients accumulate in the velocity: its error, relative to all that it holds.
double accumulator_error(const reference::Summation& s) {
  return reference::compounded(s.micro_batch * s.accumulation + s.ranks + 4, reference::kUnit);
}

}  // namespace

Step::Losses Step::losses(const MicroBatch& part, int64_t output) const {
  Losses total;
  for (int64_t row = part.first_row + output; row < part.first_row + part.rows;
       row += batch.outputs) {
    if (batch.labels[row] < 0) continue;
    total.value += forward.losses[row].value;
    total.may_be_infinite |= forward.losses[row].may_be_infinite;
    total.range = std::max(total.range, forward.losses[row].range);
    ++total.count;
  }
  return total;
}

Trajectory::Trajectory(const Problem& problem, size_t rank)
    : problem_(problem), rank_(rank), state_(problem.parameters()) {
  const Tensor& weight = problem.data.ranks[rank].inputs.at("weight");
  for (int64_t i = 0; i < weight.size(); ++i) {
    state_[i].weight = exact_or_nearest(weight.real(i), reference::kF32Format);
  }
}

Step Trajectory::evaluate(int64_t step, const Bounded& scale) const {
  throw_if_interrupted();
  reference::Matrix master(problem_.classes, problem_.width);
  for (int64_t i = 0; i < master.size(); ++i) master(i) = state_[i].weight.exact;
  Step result{step, scale, problem_.batch(step), {}, {}, {}};
  result.shares = objective_shares(result.batch, problem_.mean);
  result.forward = forward_pass(master, result.batch, problem_.summation.model);
  result.gradient =
      backward_pass(result.forward, result.batch, result.shares, scale, problem_.summation);
  // Where gradients accumulate in the velocity, G can only be had by subtracting what that held.
  const double recovery = accumulator_error(problem_.summation) /
                          std::max(1 - problem_.optimizer.dampening, kLeastRecoverableShare);
  BoundedMatrix& gradient = result.gradient.values;
  for (int64_t i = 0; i < master.size(); ++i) {
    gradient.set(i,
                 widened(gradient[i], 0, recovery * problem_.optimizer.prior_velocity(state_[i])));
  }
  return result;
}

BoundedMatrix Trajectory::own_gradient(int64_t step) const {
  const Tensor* clipped = problem_.output(rank_, "gradient");
  if (clipped != nullptr) return problem_.before_storing(*clipped, step);
  return problem_.clipped(
      problem_.before_storing(*problem_.output(rank_, "unclipped_gradient"), step));
}

Parameters Trajectory::updated(const Step& step, const BoundedMatrix& gradient) const {
  const reference::Optimizer& optimizer = problem_.optimizer;
  const double error = accumulator_error(problem_.summation);
  Parameters next(state_.size());
  for (int64_t i = 0; i < std::ssize(state_); ++i) {
    // A clipped gradient is known before it meets the velocity.
    const double terms = problem_.clip_norm == 0 ? step.gradient.magnitudes(i) : 0;
    next[i] = optimizer.step(state_[i], gradient[i], applied_ + 1,
                             error * (optimizer.prior_velocity(state_[i]) + 2 * terms));
  }
  return next;
}

void Trajectory::advance(int64_t step, bool skipped, Parameters legal) {
  applied_ += skipped ? 0 : 1;
  state_ = std::move(legal);
  for (const auto& [name, member] : kStateOutputs) {
    const Tensor* tensor = problem_.output(rank_, name);
    if (tensor == nullptr) continue;
    const reference::Matrix own = problem_.at_step(*tensor, step);
    for (int64_t i = 0; i < own.size(); ++i) state_[i].*member = Bounded::exactly(own(i));
  }
}

}  // namespace moe::train

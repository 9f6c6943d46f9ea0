#include "suites/operations/train/course.hpp"

#include "harness/core/interrupt.hpp"

namespace moe::train {

using reference::Bounded;

namespace {

// With more dampening, too little of a gradient reaches the velocity to be recovered from it.
constexpr double kLeastRecoverableShare = 0.1;

}  // namespace

Step::Losses Step::losses(const MicroBatch& part, int64_t output) const {
  Losses total;
  for (int64_t row = part.first_row + output; row < part.first_row + part.rows;
       row += batch.outputs) {
    if (batch.labels[row] < 0) continue;
    total.sum += forward.predictions[row].loss;
    ++total.count;
    total.may_be_infinite |= forward.predictions[row].loss_may_be_infinite;
    total.range = std::max(total.range, forward.ranges[row]);
  }
  return total;
}

Course::Course(const Problem& problem, size_t rank)
    : problem_(problem), rank_(rank), state_(problem.parameters()) {
  const Tensor& weight = problem.data.ranks[rank].inputs.at("weight");
  const reference::Format single = reference::Format::named("f32");
  for (int64_t i = 0; i < weight.size(); ++i) {
    const double given = weight.real(i);
    const double master = single.nearest(given);
    state_[i].weight = {given, std::min(given, master), std::max(given, master)};
  }
}

Step Course::evaluate(int64_t step, const Bounded& scale) const {
  throw_if_interrupted();
  reference::Matrix master(problem_.classes, problem_.width);
  for (int64_t i = 0; i < master.size(); ++i) master.data()[i] = state_[i].weight.value;
  Step result{step, scale, problem_.batch(step), {}, {}, {}};
  result.shares = reference::objective_shares(result.batch, problem_.mean);
  result.forward = reference::forward_pass(problem_.arithmetic, master, result.batch);
  result.gradient = reference::backward_pass(problem_.arithmetic, result.forward, result.batch,
                                             result.shares, scale);
  // Where gradients accumulate in the velocity, G can only be had by subtracting what that held.
  const double recovery = problem_.arithmetic.combined_storage_error() /
                          std::max(1 - problem_.optimizer.dampening, kLeastRecoverableShare);
  for (size_t i = 0; i < state_.size(); ++i) {
    Bounded& element = result.gradient.values[i];
    element = element.widened(0, recovery * problem_.optimizer.carried(state_[i]));
  }
  return result;
}

Values Course::own_values(const Tensor& tensor, int64_t step) const {
  std::vector<double> raw(state_.size());
  tensor.read(step * problem_.parameters(), raw);
  Values values(raw.size());
  std::ranges::transform(raw, values.begin(), Bounded::exactly);
  return values;
}

Values Course::own_gradient(int64_t step) const {
  const Tensor* received = problem_.output(rank_, "gradient");
  const Tensor& given =
      received != nullptr ? *received : *problem_.output(rank_, "unclipped_gradient");
  const reference::Format format = format_of(given.dtype());
  Values values = own_values(given, step);
  for (Bounded& value : values) value = format.stored(value);
  return received != nullptr ? values : problem_.clipped(values);
}

Parameters Course::updated(const Step& step, const Values& gradient) const {
  const reference::Optimizer& optimizer = problem_.optimizer;
  const double combined = problem_.arithmetic.combined_storage_error();
  Parameters next(state_.size());
  for (size_t i = 0; i < state_.size(); ++i) {
    // A clipped gradient is known before it meets the velocity.
    const double terms = problem_.clip_norm == 0 ? step.gradient.magnitudes.coeff(i) : 0;
    next[i] = optimizer.step(state_[i], gradient[i], applied_ + 1,
                             combined * (optimizer.carried(state_[i]) + 2 * terms));
  }
  return next;
}

void Course::advance(int64_t step, bool skipped, Parameters legal) {
  applied_ += skipped ? 0 : 1;
  state_ = std::move(legal);
  for (const auto& [name, member] : kStateOutputs) {
    const Tensor* tensor = problem_.output(rank_, name);
    if (tensor == nullptr) continue;
    const Values own = own_values(*tensor, step);
    for (size_t i = 0; i < own.size(); ++i) state_[i].*member = own[i];
  }
}

}  // namespace moe::train

#include "suites/operations/train/forward_check.hpp"

namespace moe::train {
namespace {

using reference::Range;

// Where the reference has no value, what any probability must be.
constexpr reference::Bounded kAnyProbability{0.5, 0, 1};

void check_probs(const Problem& problem, const Step& step, const MicroBatch& part,
                 const Location& location, Verdict& verdict) {
  const Tensor* tensor = problem.output(part.rank, "probs");
  if (tensor == nullptr) return;
  FloatOutput probs(*tensor, "probs", "probs must be softmax(w·x), with w in the model's dtype",
                    verdict);
  const int64_t first = problem.micro_step(step.index, part) * part.rows;
  std::vector<double> got(problem.classes);
  for (int64_t row = 0; row < part.rows; ++row) {
    const Range range = step.forward.losses[part.first_row + row].range;
    tensor->read((first + row) * problem.classes, got);
    const Location sample =
        location.at("sample", row / problem.outputs).at("output", row % problem.outputs);
    for (int64_t c = 0; c < problem.classes; ++c) {
      if (range != Range::kWithin && !std::isfinite(got[c])) continue;
      if (range >= Range::kUnknown && kAnyProbability.admits(got[c])) continue;
      const reference::Bounded wanted =
          step.forward.probs[(part.first_row + row) * problem.classes + c];
      if (!probs.admits(got[c], wanted)) probs.fail(got[c], wanted, sample.at("class", c));
    }
  }
}

void check_losses(const Problem& problem, const Step& step, const MicroBatch& part,
                  const Location& location, Verdict& verdict) {
  FloatOutput losses(*problem.output(part.rank, "losses"), "losses",
                     problem.mean ? "a loss must be the mean over the micro-batch's counted samples"
                                  : "a loss must be the sum over the micro-batch's counted samples",
                     verdict);
  for (int64_t output = 0; output < problem.outputs; ++output) {
    const Step::Losses wanted = step.losses(part, output);
    const int64_t index = problem.micro_step(step.index, part) * problem.outputs + output;
    const double got = losses.tensor().real(index);
    if (wanted.range != Range::kWithin && !std::isfinite(got)) continue;
    if (wanted.may_be_infinite && got == reference::kInfinity) continue;
    if (wanted.range == Range::kUnknown && got >= 0) continue;
    const bool has_value = wanted.range < Range::kUnknown;
    losses.check(
        index, has_value ? legal_loss(problem, wanted) : reference::Bounded::exactly(std::nan("")),
        location.at("output", output));
  }
}

// From the implementation's own losses, which have their own check.
void check_scaled_loss(const Problem& problem, const Step& step, const MicroBatch& part,
                       const Location& location, Verdict& verdict) {
  const Tensor* tensor = problem.output(part.rank, "scaled_loss");
  if (tensor == nullptr) return;
  const Tensor& losses = *problem.output(part.rank, "losses");
  const reference::Format format(losses.dtype());
  const reference::Format& model = problem.summation.model;
  const int64_t index = problem.micro_step(step.index, part);
  reference::Bounded sum;
  for (int64_t output = 0; output < problem.outputs; ++output) {
    const auto own = reference::Bounded::exactly(losses.real(index * problem.outputs + output));
    sum += widened(stored(own, format), model.unit, model.underflow);
  }
  if (!std::isfinite(sum.exact) && !std::isfinite(tensor->real(index))) return;
  const double factor = problem.mean ? 1 / static_cast<double>(problem.accumulation) : 1;
  FloatOutput(*tensor, "scaled_loss",
              problem.mean ? "scaled_loss must be the sum of the outputs' losses over the "
                             "accumulation, without the loss scale"
                           : "scaled_loss must be the sum of the outputs' losses, without the "
                             "loss scale",
              verdict)
      .check(index, scaled_sum(sum, static_cast<double>(problem.outputs), factor, model), location);
}

}  // namespace

reference::Bounded legal_loss(const Problem& problem, const Step::Losses& losses) {
  if (losses.count == 0) return {};
  const auto count = static_cast<double>(losses.count);
  return scaled_sum(losses.value, count, problem.mean ? 1 / count : 1, problem.summation.model);
}

void check_forward(const Problem& problem, const Step& step, Verdict& verdict) {
  for (const MicroBatch& part : problem.micro_batches) {
    const Location location = Location::on_rank(problem.data, part.rank)
                                  .at("step", step.index)
                                  .at("micro_batch", part.index);
    check_losses(problem, step, part, location, verdict);
    check_scaled_loss(problem, step, part, location, verdict);
    check_probs(problem, step, part, location, verdict);
  }
}

}  // namespace moe::train

// Compares a split run with the implementation's own run on the whole batch.
#include <fmt/format.h>

#include "suites/operations/loss_scaler/scaler_rules.hpp"
#include "suites/operations/train/forward_check.hpp"
#include "suites/operations/train/spec.hpp"

namespace moe::train {
namespace {

using reference::Bounded;

// The ranks' micro-batches of each step, end to end as one.
Tensor joined(const Problem& problem, const char* input) {
  const Tensor& first = problem.data.ranks[0].inputs.at(input);
  const MicroBatch& last = problem.micro_batches.back();
  Shape shape = first.shape();
  shape[1] = 1;
  shape[2] = (last.first_row + last.rows) / problem.outputs;
  Tensor whole(first.dtype(), shape);
  std::vector<double> values;
  for (int64_t step = 0, written = 0; step < problem.steps; ++step) {
    for (const MicroBatch& part : problem.micro_batches) {
      const Tensor& own = problem.data.ranks[part.rank].inputs.at(input);
      values.resize(own.size() / (problem.steps * problem.accumulation));
      own.read(problem.micro_step(step, part) * std::ssize(values), values);
      whole.write(std::exchange(written, written + std::ssize(values)), values);
    }
  }
  return whole;
}

// One value of one run, and what it may be given that run's earlier steps.
struct Observed {
  double got = 0;
  Bounded legal;
  bool is_unspecified = false;
};

class Run {
 public:
  Run(const CaseData& data, std::vector<bool> skipped)
      : problem_(data),
        trajectory_(problem_, 0),
        skipped_(std::move(skipped)),
        scales_(loss_scaler::read_scaler(data.attributes).scales(skipped_)) {}

  // The legal state follows from the reference's gradient, so that a wrong gradient shows in it.
  void go_to_step(int64_t index) {
    if (index > 0) trajectory_.advance(index - 1, skipped_[index - 1], legal_);
    step_ = trajectory_.evaluate(index, scales_[index]);
    legal_ = skipped_[index] ? trajectory_.state()
                             : trajectory_.updated(step_, problem_.clipped(step_.gradient.values));
  }

  // By row of the global batch, and then by class. Empty if some rank does not give them.
  std::vector<Observed> probs() const {
    std::vector<Observed> all;
    for (const MicroBatch& part : problem_.micro_batches) {
      const Tensor* tensor = problem_.output(part.rank, "probs");
      if (tensor == nullptr) return {};
      const reference::Format format(tensor->dtype());
      const int64_t size = part.rows * problem_.classes;
      for (int64_t i = 0; i < size; ++i) {
        const int64_t row = part.first_row + i / problem_.classes;
        all.push_back({tensor->real(problem_.micro_step(step_.index, part) * size + i),
                       stored(step_.forward.probs[part.first_row * problem_.classes + i], format),
                       step_.forward.losses[row].range != reference::Range::kWithin});
      }
    }
    return all;
  }

  // Each output's loss over the global batch.
  std::vector<Observed> losses() const {
    std::vector<Observed> all(problem_.outputs);
    for (int64_t output = 0; output < problem_.outputs; ++output) {
      Observed total;
      double counted = 0;
      for (const MicroBatch& part : problem_.micro_batches) {
        const Step::Losses losses = step_.losses(part, output);
        const Tensor& tensor = *problem_.output(part.rank, "losses");
        const double weight = problem_.mean ? static_cast<double>(losses.count) : 1;
        total.got +=
            weight *
            tensor.real(problem_.micro_step(step_.index, part) * problem_.outputs + output);
        total.legal +=
            stored(legal_loss(problem_, losses), reference::Format(tensor.dtype())) * weight;
        total.is_unspecified |= losses.may_be_infinite || losses.range != reference::Range::kWithin;
        counted += weight;
      }
      const double factor = problem_.mean ? 1 / std::max(counted, 1.0) : 1;
      all[output] = {total.got * factor, total.legal * factor, total.is_unspecified};
    }
    return all;
  }

  std::vector<Observed> state(const char* name, Bounded reference::Parameter::* member) const {
    std::vector<Observed> all;
    const Tensor* tensor = problem_.output(0, name);
    if (tensor == nullptr) return all;
    const reference::Format format(tensor->dtype());
    for (int64_t i = 0; i < problem_.parameters(); ++i) {
      all.push_back({tensor->real(step_.index * problem_.parameters() + i),
                     stored(legal_[i].*member, format), !step_.gradient.is_known});
    }
    return all;
  }

 private:
  Problem problem_;
  Trajectory trajectory_;
  std::vector<bool> skipped_;
  std::vector<Bounded> scales_;
  Step step_{};
  Parameters legal_;
};

// Earlier rounding is carried forward exactly, since each legal range starts from its own run's
// state. So the bound grows only as far as the optimizer really amplifies it.
void compare(const char* name, int64_t step, const std::vector<Observed>& split,
             const std::vector<Observed>& whole, Verdict& verdict) {
  for (size_t i = 0; i < std::min(split.size(), whole.size()); ++i) {
    const Bounded difference = split[i].legal - whole[i].legal;
    const double found = split[i].got - whole[i].got;
    if (split[i].is_unspecified || whole[i].is_unspecified || difference.admits(found)) continue;
    if (split[i].legal.admits(split[i].got) && whole[i].legal.admits(whole[i].got)) continue;
    verdict.fail("split_equivalence", [&](Failure& failure) {
      failure.message = fmt::format(
          "'{}' must agree with the implementation's own run on the unsplit batch", name);
      failure.where = Location().at("step", step).at("element", static_cast<int64_t>(i)).list();
      failure.got = number(split[i].got);
      failure.wanted = number(whole[i].got);
      failure.bound = std::abs(found < difference.lo ? difference.lo : difference.hi);
    });
  }
}

}  // namespace

std::optional<CaseData> unsplit(const CaseData& data) {
  const Problem problem(data);
  const bool is_split = problem.micro_batches.size() > 1 || data.attributes[kSerialization] > 1;
  if (!is_split || problem.steps == 0) return std::nullopt;
  CaseData whole{data.operation, data.attributes, {{}}, {}, {}};
  whole.attributes.set(kRanks.name, 1);
  whole.attributes.set(kSerialization.name, 1);
  whole.ranks[0].inputs = {{"weight", data.ranks[0].inputs.at("weight")},
                           {"x", joined(problem, "x")},
                           {"labels", joined(problem, "labels")}};
  return whole;
}

void judge_against_unsplit(const CaseData& data, const CaseData& unsplit, Verdict& verdict) {
  const int64_t steps = data.ranks[0].inputs.at("x").extent(0);
  const auto split_skips = loss_scaler::read_skipped(data, 0, steps, verdict);
  const auto whole_skips = loss_scaler::read_skipped(unsplit, 0, steps, verdict);
  if (!split_skips || !whole_skips) return;
  Run split(data, *split_skips);
  Run whole(unsplit, *whole_skips);
  for (int64_t step = 0; step < steps; ++step) {
    split.go_to_step(step);
    whole.go_to_step(step);
    compare("probs", step, split.probs(), whole.probs(), verdict);
    compare("losses", step, split.losses(), whole.losses(), verdict);
    for (const auto& [name, member] : kStateOutputs) {
      compare(name, step, split.state(name, member), whole.state(name, member), verdict);
    }
  }
}

}  // namespace moe::train

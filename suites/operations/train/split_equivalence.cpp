#include "suites/operations/train/split_equivalence.hpp"

#include <fmt/format.h>

#include "suites/operations/loss_scaler/scaler_rules.hpp"
#include "suites/operations/train/forward_check.hpp"
#include "suites/operations/train/spec.hpp"

namespace moe::batch {
namespace {

using reference::Bounded;
using train::MicroBatch;
using train::Problem;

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
      own.read((step * problem.accumulation + part.index) * std::ssize(values), values);
      whole.write(std::exchange(written, written + std::ssize(values)), values);
    }
  }
  return whole;
}

std::optional<CaseData> unsplit(const CaseData& data) {
  const Problem problem(data);
  const bool is_split =
      problem.micro_batches.size() > 1 || data.attributes.integer("serialization") > 1;
  if (!is_split || problem.steps == 0) return std::nullopt;
  CaseData whole{data.operation, data.attributes, {{}}, {}, {}};
  whole.attributes.set("ranks", 1);
  whole.attributes.set("serialization", 1);
  whole.ranks[0].inputs = {{"weight", data.ranks[0].inputs.at("weight")},
                           {"x", joined(problem, "x")},
                           {"labels", joined(problem, "labels")}};
  return whole;
}

// One value of one run, and what it may be given that run's earlier steps.
struct Reading {
  double got = 0;
  Bounded legal;
  bool is_free = false;
};

class Run {
 public:
  Run(const CaseData& data, std::vector<bool> skipped)
      : problem_(data),
        course_(problem_, 0),
        skipped_(std::move(skipped)),
        scales_(train::read_scaler(data.attributes).scales(skipped_)) {}

  // The state is taken from the reference's gradient, so that a wrong gradient shows in it.
  void enter(int64_t index) {
    if (index > 0) course_.advance(index - 1, skipped_[index - 1], legal_);
    step_ = course_.evaluate(index, scales_[index]);
    legal_ = skipped_[index] ? course_.state()
                             : course_.updated(step_, problem_.clipped(step_.gradient.values));
  }

  // By row of the global batch, and then by class. Empty if some rank does not give them.
  std::vector<Reading> probs() const {
    std::vector<Reading> all;
    for (const MicroBatch& part : problem_.micro_batches) {
      const Tensor* tensor = problem_.output(part.rank, "probs");
      if (tensor == nullptr) return {};
      const reference::Format format = format_of(tensor->dtype());
      const int64_t size = part.rows * problem_.classes;
      for (int64_t i = 0; i < size; ++i) {
        const int64_t row = part.first_row + i / problem_.classes;
        all.push_back({tensor->real(micro_step(part) * size + i),
                       format.stored(step_.forward.predictions[row].probs[i % problem_.classes]),
                       step_.forward.ranges[row] != reference::ForwardPass::Range::kWithin});
      }
    }
    return all;
  }

  // Each output's loss over the global batch.
  std::vector<Reading> losses() const {
    std::vector<Reading> all(problem_.outputs);
    for (int64_t output = 0; output < problem_.outputs; ++output) {
      Reading total;
      double counted = 0;
      for (const MicroBatch& part : problem_.micro_batches) {
        const train::Step::Losses losses = step_.losses(part, output);
        const Tensor& tensor = *problem_.output(part.rank, "losses");
        const double weight = problem_.mean ? static_cast<double>(losses.count) : 1;
        total.got += weight * tensor.real(micro_step(part) * problem_.outputs + output);
        total.legal += format_of(tensor.dtype()).stored(legal_loss(problem_, losses)) * weight;
        total.is_free |=
            losses.may_be_infinite || losses.range != reference::ForwardPass::Range::kWithin;
        counted += weight;
      }
      const double factor = problem_.mean ? 1 / std::max(counted, 1.0) : 1;
      all[output] = {total.got * factor, total.legal * factor, total.is_free};
    }
    return all;
  }

  std::vector<Reading> state(const char* name, Bounded reference::Parameter::* member) const {
    std::vector<Reading> all;
    const Tensor* tensor = problem_.output(0, name);
    if (tensor == nullptr) return all;
    const reference::Format format = format_of(tensor->dtype());
    for (int64_t i = 0; i < problem_.parameters(); ++i) {
      all.push_back({tensor->real(step_.index * problem_.parameters() + i),
                     format.stored(legal_[i].*member), !step_.gradient.is_known});
    }
    return all;
  }

 private:
  int64_t micro_step(const MicroBatch& part) const {
    return step_.index * problem_.accumulation + part.index;
  }

  Problem problem_;
  train::Course course_;
  std::vector<bool> skipped_;
  train::Values scales_;
  train::Step step_{};
  train::Parameters legal_;
};

// Earlier rounding is carried forward exactly, since each legal range starts from its own run's
// state. So the bound grows only as far as the optimizer really amplifies it.
void compare(const char* name, int64_t step, const std::vector<Reading>& split,
             const std::vector<Reading>& whole, Verdict& verdict) {
  for (size_t i = 0; i < std::min(split.size(), whole.size()); ++i) {
    const Bounded difference = split[i].legal + whole[i].legal * -1;
    const double found = split[i].got - whole[i].got;
    if (split[i].is_free || whole[i].is_free || difference.admits(found)) continue;
    if (split[i].legal.admits(split[i].got) && whole[i].legal.admits(whole[i].got)) continue;
    verdict.fail("split_equivalence", [&](Failure& failure) {
      failure.message = fmt::format(
          "'{}' must agree with the implementation's own run on the unsplit batch", name);
      failure.where = Place().at("step", step).at("element", static_cast<int64_t>(i)).list();
      failure.got = number(split[i].got);
      failure.wanted = number(whole[i].got);
      failure.bound = std::abs(found < difference.lo ? difference.lo : difference.hi);
    });
  }
}

void compare_with_unsplit(const CaseData& data, const CaseData& baseline, Verdict& verdict) {
  const int64_t steps = data.ranks[0].inputs.at("x").extent(0);
  const auto split_skips = train::read_skipped(data, 0, steps, verdict);
  const auto whole_skips = train::read_skipped(baseline, 0, steps, verdict);
  if (!split_skips || !whole_skips) return;
  Run split(data, *split_skips);
  Run whole(baseline, *whole_skips);
  for (int64_t step = 0; step < steps; ++step) {
    split.enter(step);
    whole.enter(step);
    compare("probs", step, split.probs(), whole.probs(), verdict);
    compare("losses", step, split.losses(), whole.losses(), verdict);
    for (const auto& [name, member] : train::kStateOutputs) {
      compare(name, step, split.state(name, member), whole.state(name, member), verdict);
    }
  }
}

}  // namespace

const Operation& split_train() {
  static const Operation described = [] {
    Operation operation = train::operation();
    operation.baseline = unsplit;
    operation.judge_against = compare_with_unsplit;
    return operation;
  }();
  return described;
}

}  // namespace moe::batch

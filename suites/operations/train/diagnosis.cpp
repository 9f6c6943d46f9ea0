#include "suites/operations/train/diagnosis.hpp"

#include <fmt/format.h>

#include "harness/core/text.hpp"

namespace moe::train {
namespace {

using reference::BoundedMatrix;
using reference::Row;

struct Quantity {
  std::string name;
  double value;
};

struct Weighting {
  std::string description;
  Row shares;
};

// Means within each group of micro-batches, and then over the groups. Under `skip_empty` a group
// with no counted sample is left out, instead of counting as 0.
template <class GroupOf>
Row mean_of_means(const Problem& problem, const Step& step, size_t groups, bool skip_empty,
                  GroupOf group_of) {
  reference::Matrix counts = reference::Matrix::Zero(static_cast<int64_t>(groups), problem.outputs);
  for (const MicroBatch& part : problem.micro_batches) {
    for (int64_t output = 0; output < problem.outputs; ++output) {
      counts(group_of(part), output) += static_cast<double>(step.losses(part, output).count);
    }
  }
  const Row filled = (counts.array() > 0).cast<double>().colwise().sum();
  Row shares = Row::Zero(step.shares.size());
  for (const MicroBatch& part : problem.micro_batches) {
    for (int64_t row = part.first_row; row < part.first_row + part.rows; ++row) {
      const int64_t output = row % problem.outputs;
      if (step.shares[row] == 0) continue;
      shares[row] = 1 / (counts(group_of(part), output) *
                         (skip_empty ? filled[output] : static_cast<double>(groups)));
    }
  }
  return shares;
}

std::vector<Weighting> wrong_weightings(const Problem& problem, const Step& step) {
  const size_t ranks = problem.data.ranks.size();
  const auto own = [&](const MicroBatch& part) { return &part - problem.micro_batches.data(); };
  const auto rank = [](const MicroBatch& part) { return static_cast<int64_t>(part.rank); };
  std::vector<Weighting> all;
  for (const bool skip_empty : {false, true}) {
    if (!problem.mean) break;
    all.push_back({"is a mean of the micro-batches' means, not the mean over all counted samples",
                   mean_of_means(problem, step, problem.micro_batches.size(), skip_empty, own)});
    all.push_back({"is a mean of the ranks' means, not the mean over all counted samples",
                   mean_of_means(problem, step, ranks, skip_empty, rank)});
  }
  const auto only = [&](const char* description, auto is_kept) {
    Row shares = step.shares;
    for (const MicroBatch& part : problem.micro_batches) {
      for (int64_t row = part.first_row; row < part.first_row + part.rows; ++row) {
        if (!is_kept(part, row % problem.outputs)) shares[row] = 0;
      }
    }
    all.push_back({description, std::move(shares)});
  };
  only("holds only the last output",
       [&](const MicroBatch&, int64_t output) { return output == problem.outputs - 1; });
  only("holds only the last micro-batch",
       [&](const MicroBatch& part, int64_t) { return part.index == problem.accumulation - 1; });
  only("holds only rank 0's samples",
       [](const MicroBatch& part, int64_t) { return part.rank == 0; });
  return all;
}

// The quantities that an implementation may wrongly divide by, or forget to; then products of two.
std::array<std::vector<Quantity>, 2> divisors(const Problem& problem, const Step& step) {
  const auto real = [](auto count) { return static_cast<double>(count); };
  const Row counts =
      (step.shares > 0).cast<double>().reshaped(problem.outputs, Eigen::AutoSize).rowwise().sum();
  std::vector<Quantity> single{
      {"accumulation", real(problem.accumulation)},
      {"ranks", real(problem.data.ranks.size())},
      {"serialization", real(problem.data.attributes[kSerialization])},
      {"micro-batch", real(problem.micro_batches.front().rows / problem.outputs)},
      {"outputs", real(problem.outputs)},
      {"counted samples", counts.maxCoeff()},
      {"loss scale", step.scale.exact}};
  std::erase_if(single, [](const Quantity& q) { return q.value == 1 || q.value == 0; });
  std::vector<Quantity> pairs;
  for (size_t i = 0; i < single.size(); ++i) {
    for (size_t j = i + 1; j < single.size(); ++j) {
      pairs.push_back({fmt::format("({} × {})", single[i].name, single[j].name),
                       single[i].value * single[j].value});
    }
  }
  return {single, pairs};
}

class Diagnosis {
 public:
  Diagnosis(const Problem& problem, const Step& step, const Tensor& gradient, bool clipped)
      : problem_(problem),
        step_(step),
        format_(gradient.dtype()),
        clips_(clipped && problem.clip_norm > 0),
        got_(problem.at_step(gradient, step.index)),
        wanted_(problem.clipped(step.gradient.values, clips_)) {}

  std::string weighting() const {
    for (const auto& [description, shares] : wrong_weightings(problem_, step_)) {
      const BoundedMatrix wrong =
          backward_pass(step_.forward, step_.batch, shares, step_.scale, problem_.summation).values;
      if (is_multiple(problem_.clipped(wrong, clips_), 1)) return description;
    }
    const bool unclipped = clips_ && is_multiple(step_.gradient.values, 1);
    return unclipped ? "is not clipped" : "";
  }

  std::string named_multiple() const {
    for (const std::vector<Quantity>& quantities : divisors(problem_, step_)) {
      std::vector<std::string> names;
      double factor = 0;
      for (const Quantity& quantity : quantities) {
        for (const Quantity& form :
             {Quantity{"1/" + quantity.name, 1 / quantity.value}, quantity}) {
          if ((factor != 0 && form.value != factor) || !is_multiple(wanted_, form.value)) continue;
          factor = form.value;
          names.push_back(form.name);
        }
      }
      if (factor != 0) return fmt::format("is {:.6g} × expected = {}", factor, join(names, " = "));
    }
    return "";
  }

  std::string any_multiple() const {
    const double factor = fitted_factor(wanted_);
    return is_multiple(wanted_, factor) ? fmt::format("is {:.4g} × expected", factor) : "";
  }

 private:
  // By least squares.
  double fitted_factor(const BoundedMatrix& wanted) const {
    return got_.cwiseProduct(wanted.exact).sum() / wanted.exact.squaredNorm();
  }

  // A wide bound alone would admit many factors.
  bool is_multiple(const BoundedMatrix& wanted, double factor) const {
    if (!(std::abs(fitted_factor(wanted) - factor) <= 0.1 * std::abs(factor))) return false;
    const BoundedMatrix legal = stored(wanted * factor, format_);
    return (got_.array() >= legal.lo.array() && got_.array() <= legal.hi.array()).all();
  }

  const Problem& problem_;
  const Step& step_;
  reference::Format format_;
  bool clips_;
  reference::Matrix got_;
  BoundedMatrix wanted_;
};

}  // namespace

std::string diagnose_gradient(const Problem& problem, const Step& step, const Tensor& gradient,
                              bool clipped) {
  const Diagnosis diagnosis(problem, step, gradient, clipped);
  std::vector<std::string> findings{diagnosis.weighting(), diagnosis.named_multiple()};
  std::erase(findings, "");
  const std::string found =
      findings.empty() ? diagnosis.any_multiple() : join(findings, ", or it ");
  return found.empty() ? found : "gradient " + found;
}

}  // namespace moe::train

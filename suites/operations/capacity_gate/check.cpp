#include <fmt/format.h>

#include <map>

#include "harness/cases/cover.hpp"
#include "harness/core/errors.hpp"
#include "suites/operations/capacity_gate/joint_check.hpp"
#include "suites/operations/capacity_gate/losses.hpp"
#include "suites/operations/capacity_gate/spec.hpp"

namespace moe::gates {
namespace {

constexpr size_t kMostCapacityGuesses = 1024;

// The legal capacities of a rank, narrowed to one if its output says which.
std::vector<int64_t> check_capacity_output(const CaseData& data, size_t rank, Verdict& verdict) {
  const auto [tokens, experts] = shape_of(data.ranks[rank].inputs);
  std::vector<int64_t> legal =
      reference::legal_capacities(capacity_rules(data.attributes, experts), tokens);
  const Tensor* output = find(data.ranks[rank].outputs, "capacity");
  if (output == nullptr || legal.front() == reference::kUnlimited) return legal;
  const int64_t got = output->integer(0);
  if (std::ranges::count(legal, got) > 0) return {got};
  verdict.fail("capacity", [&](Failure& failure) {
    failure.message = "'capacity' must follow the capacity rule";
    failure.where = Place::on_rank(data, rank).list();
    failure.got = std::to_string(got);
    failure.wanted = fmt::format("{}", fmt::join(legal, " or "));
  });
  return legal;
}

// The ranks that share one budget, and the capacities that each may have used.
class Budget {
 public:
  Budget(const CaseData& data, size_t first_rank, std::span<const RankRoutes> routes,
         Verdict& verdict)
      : data_(data), first_rank_(first_rank), routes_(routes) {
    for (size_t rank = first_rank; rank < first_rank + routes.size(); ++rank) {
      const std::vector<int64_t> legal = check_capacity_output(data, rank, verdict);
      // Ranks with equal batches round alike.
      const auto [batch, added] =
          batch_of_tokens_.emplace(shape_of(data.ranks[rank].inputs).tokens, options_.size());
      if (added) options_.push_back(legal);
      batch_of_rank_.push_back(batch->second);
      narrow(options_[batch->second], legal, rank, verdict);
    }
  }

  // Passes if any legal rounding of the capacity does. Otherwise reports the nearest miss.
  void check(Verdict& verdict) const {
    std::vector<size_t> sizes;
    size_t guesses = 1;
    for (const std::vector<int64_t>& legal : options_) {
      sizes.push_back(legal.size());
      guesses *= legal.size();
      if (guesses > kMostCapacityGuesses) {
        throw MachineError("too many ranks' capacities could be rounded either way");
      }
    }
    std::optional<Verdict> best;
    for (const Combination& guess : cover_product(sizes)) {
      const Verdict found = check_guess(guess);
      if (!best || faults(found) < faults(*best)) best = found;
      if (found.passed()) break;
    }
    if (best) verdict.merge(*best);
  }

 private:
  static int64_t faults(const Verdict& verdict) {
    int64_t count = 0;
    for (const Failure& failure : verdict.failures()) {
      count += failure.rule == "aux_loss" ? 1 : 2 * (1 + failure.more);
    }
    return count;
  }

  void narrow(std::vector<int64_t>& common, const std::vector<int64_t>& own, size_t rank,
              Verdict& verdict) const {
    if (own.size() != 1) return;
    if (std::ranges::count(common, own.front()) > 0) {
      common = own;
      return;
    }
    verdict.fail("capacity", [&](Failure& failure) {
      failure = {"capacity",
                 "ranks with equal batches must have one capacity",
                 Place::on_rank(data_, rank).list(),
                 std::to_string(own.front()),
                 std::to_string(common.front()),
                 {},
                 0};
    });
  }

  Verdict check_guess(const Combination& guess) const {
    const size_t experts = routes_.front().loads.size();
    std::vector<int64_t> capacities;
    for (size_t expert = 0; expert < experts; ++expert) {
      const size_t batch = batch_of_rank_[expert / (experts / routes_.size())];  // of its owner
      capacities.push_back(options_[batch][guess[batch]]);
    }
    return check_budget(data_, first_rank_, routes_, capacities);
  }

  const CaseData& data_;
  size_t first_rank_;
  std::span<const RankRoutes> routes_;
  std::map<int64_t, size_t> batch_of_tokens_;
  std::vector<size_t> batch_of_rank_;
  std::vector<std::vector<int64_t>> options_;  // for each size of batch
};

// Only a full expert drops a route, unless there is a draw. The ranks share one budget.
std::vector<bool> experts_that_may_drop(const CaseData& data, size_t first_rank, size_t ranks) {
  const int64_t experts = shape_of(data.ranks[first_rank].inputs).experts;
  std::vector<int64_t> kept(experts);
  int64_t least_capacity = reference::kUnlimited;
  for (const RankData& rank : std::span(data.ranks).subspan(first_rank, ranks)) {
    const std::vector<int64_t> legal = reference::legal_capacities(
        capacity_rules(data.attributes, experts), shape_of(rank.inputs).tokens);
    least_capacity =
        rank.inputs.contains("draw") ? 0 : std::min(least_capacity, std::ranges::min(legal));
    const Tensor& ids = rank.outputs.at("ids");
    for (int64_t route = 0; route < ids.size(); ++route) {
      if (const int64_t id = ids.integer(route); id >= 0 && id < experts) ++kept[id];
    }
  }
  std::vector<bool> may_drop(experts);
  for (int64_t e = 0; e < experts; ++e) may_drop[e] = kept[e] >= least_capacity;
  return may_drop;
}

}  // namespace

void judge(const CaseData& data, Verdict& verdict) {
  const size_t ranks_a_budget = data.attributes.flag("shared") ? data.ranks.size() : 1;
  MemoryBudget memory("to hold the experts that dropped routes may hide");
  std::vector<RankRoutes> routes;
  std::vector<bool> may_drop;
  int64_t earlier_tokens = 0;
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    if (rank % ranks_a_budget == 0) may_drop = experts_that_may_drop(data, rank, ranks_a_budget);
    routes.push_back(check_tokens(data, rank, earlier_tokens, may_drop, memory, verdict));
    check_z_loss(data, rank, routes.back(), verdict);
    earlier_tokens += shape_of(data.ranks[rank].inputs).tokens;
  }
  for (size_t first = 0; first < routes.size(); first += ranks_a_budget) {
    const std::span<const RankRoutes> sharing(&routes[first], ranks_a_budget);
    const Budget budget(data, first, sharing, verdict);
    if (!std::ranges::all_of(sharing, &RankRoutes::legal_choices)) continue;
    try {
      budget.check(verdict);
    } catch (const MachineError&) {
      if (verdict.passed()) throw;  // an undecided rule does not excuse a broken one
    }
  }
}

}  // namespace moe::gates

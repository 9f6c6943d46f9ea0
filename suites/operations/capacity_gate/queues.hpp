// Whether the capacity and the draw explain the dropped routes. See docs/dropped-routes.md.
//
// The routes that ask for an expert form its queue, sorted by key. A full expert has a threshold:
// routes before it get a place, and those after it are capacity drops. A draw drop is a route that
// got a place and was then dropped by the draw. It still holds the place, but the ids show a -1.
#pragma once

#include <span>
#include <vector>

#include "suites/operations/capacity_gate/routes.hpp"

namespace moe::capacity_gate {

// The experts' queues under one budget: one rank's own, or that of all ranks.
class Queues {
 public:
  Queues(std::span<const RankRoutes> ranks, std::vector<int64_t> capacities);

  // Throws a machine error in the rare event that the search for an explanation runs too long.
  Verdict check(Drop drop_policy) const;

  // Why a route from `slot` to this candidate could have been dropped, looking at that route alone.
  bool may_be_capacity_drop(const TokenRoutes& token, const Candidate& candidate,
                            size_t slot) const {
    return token.key(candidate, slot).hi >= least_thresholds_[candidate.expert];
  }
  bool may_be_draw_drop(const Candidate& candidate, size_t slot) const {
    return slot == 1 && candidate.may_be_below_draw && room(candidate.expert) > 0;
  }
  bool may_be_dropped(const TokenRoutes& token, const Candidate& candidate, size_t slot) const {
    return may_be_capacity_drop(token, candidate, slot) || may_be_draw_drop(candidate, slot);
  }

  bool may_have_draw_drops() const { return may_have_draw_drops_; }
  int64_t experts() const { return std::ssize(loads_); }
  int64_t room(int64_t expert) const { return capacities_[expert] - loads_[expert].kept; }
  double least_threshold(int64_t expert) const { return least_thresholds_[expert]; }
  const std::vector<const TokenRoutes*>& tokens_with_drops() const { return tokens_with_drops_; }

 private:
  void find_least_thresholds();
  void report_drop(const TokenRoutes& token, Drop drop_policy, Verdict& verdict) const;

  std::vector<int64_t> capacities_;
  std::vector<ExpertLoad> loads_;
  std::vector<const TokenRoutes*> tokens_with_drops_;
  std::vector<double> least_thresholds_;  // infinite for an expert that cannot be full
  bool may_have_draw_drops_ = false;
};

}  // namespace moe::capacity_gate

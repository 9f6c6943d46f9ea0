// Whether the dropped routes can be explained by the capacity.
//
// A full expert has a cut in its queue: routes whose turn is before it hold its places, and those
// after it are dropped. The draw complicates this. A route that it drops still holds its place,
// unseen, and such a route is called a ghost here.
#pragma once

#include <span>
#include <vector>

#include "suites/operations/capacity_gate/routes.hpp"

namespace moe::gates {

// The experts' queues under one budget: one rank's own, or that of all ranks.
class Queues {
 public:
  Queues(std::span<const RankRoutes> ranks, std::vector<int64_t> capacities);

  // Throws a machine error in the rare event that the search for an explanation runs too long.
  void check(std::string_view drop_policy, Verdict& verdict) const;

  // Whether a hidden slot could have asked for this contender, looking at that route alone.
  bool may_hide(const TokenRoutes& token, const Contender& contender, size_t slot) const {
    return may_drop(token, contender, slot) || may_be_ghost(contender, slot);
  }
  bool may_drop(const TokenRoutes& token, const Contender& contender, size_t slot) const {
    return token.turn(contender, slot).latest >= earliest_cuts_[contender.expert];
  }
  bool may_be_ghost(const Contender& contender, size_t slot) const {
    return slot == 1 && contender.draw_may_drop && room(contender.expert) > 0;
  }

  bool has_ghosts() const { return has_ghosts_; }
  int64_t experts() const { return std::ssize(loads_); }
  int64_t room(int64_t expert) const { return capacities_[expert] - loads_[expert].kept; }
  double earliest_cut(int64_t expert) const { return earliest_cuts_[expert]; }
  const std::vector<const TokenRoutes*>& open_tokens() const { return open_tokens_; }

 private:
  void find_earliest_cuts();
  void explain_drop(const TokenRoutes& token, std::string_view drop_policy, Verdict& verdict) const;

  std::vector<int64_t> capacities_;
  std::vector<ExpertLoad> loads_;
  std::vector<const TokenRoutes*> open_tokens_;
  std::vector<double> earliest_cuts_;  // infinite for an expert that cannot be full
  bool has_ghosts_ = false;
};

}  // namespace moe::gates

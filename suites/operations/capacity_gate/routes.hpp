// What one rank's ids show, and what their -1s may hide. See docs/dropped-routes.md.
#pragma once

#include <utility>
#include <vector>

#include "reference/bounds/bounded.hpp"
#include "suites/common/judging.hpp"
#include "suites/common/memory_budget.hpp"
#include "suites/operations/capacity_gate/spec.hpp"

namespace moe::capacity_gate {

// The range of a route's sort key in its expert's queue. A full expert keeps the smallest keys.
struct QueueKey {
  double lo = 0;
  double hi = 0;
};

// An expert that rounding could put among a token's k best.
struct Candidate {
  int64_t expert = 0;
  double p_lo = 0;  // the range of its probability, for ordering
  double p_hi = 0;
  QueueKey key{};                  // if it is in slot 0
  bool kept = false;               // the token's ids name it
  bool may_be_below_draw = false;  // twice its weight, that is
};

// For each slot, an index into the token's candidates.
using Choice = std::vector<int>;

// A token's slots, and the experts that could fill them.
struct TokenRoutes {
  static constexpr int kDropped = -1;

  Location place;
  std::vector<Candidate> candidates{};  // by descending `p_lo`
  Choice slots;                         // as the ids show them, with kDropped for a -1
  double key_per_slot = 0;
  Choice assumed{};  // if not empty, the only way in which the dropped slots may be filled

  bool is_dropped(size_t slot) const { return slots[slot] == kDropped; }

  bool may_hide(size_t candidate, size_t slot) const {
    return !candidates[candidate].kept &&
           (assumed.empty() || std::cmp_equal(assumed[slot], candidate));
  }

  // Whether rounding can put `candidate` before all that are left, of which `strongest` is first.
  bool may_come_next(size_t candidate, size_t strongest) const {
    return candidates[candidate].p_hi >= candidates[strongest].p_lo;
  }

  QueueKey key(const Candidate& candidate, size_t slot) const {
    const double shift = key_per_slot * static_cast<double>(slot);
    return {candidate.key.lo + shift, candidate.key.hi + shift};
  }

  // Fills the dropped slots with candidates that `allowed(candidate, slot)` accepts, so that the
  // slots can be the k best in order. The result ends before the first slot where that fails.
  //
  // It is greedy, and takes the strongest candidate that fits. That never loses a solution,
  // provided that a candidate allowed in one slot is allowed in the later ones: a stronger one left
  // waiting could only block more.
  template <class Allowed>
  Choice strongest_choice(Allowed allowed) const {
    Choice choice;
    std::vector<bool> taken(candidates.size());
    size_t strongest = 0;
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      while (taken[strongest]) ++strongest;
      const auto fits = [&](size_t i) { return !taken[i] && may_come_next(i, strongest); };
      size_t pick = is_dropped(slot) ? strongest : static_cast<size_t>(slots[slot]);
      while (is_dropped(slot) && pick < candidates.size() &&
             !(fits(pick) && may_hide(pick, slot) && allowed(candidates[pick], slot))) {
        ++pick;
      }
      if (pick == candidates.size() || !fits(pick)) break;
      taken[pick] = true;
      choice.push_back(static_cast<int>(pick));
    }
    return choice;
  }

  Choice strongest_choice() const {
    return strongest_choice([](const Candidate&, size_t) { return true; });
  }

  template <class Allowed>
  bool has_choice(Allowed allowed) const {
    return strongest_choice(allowed).size() == slots.size();
  }
};

// The routes that the ids give to one expert.
struct ExpertLoad {
  int64_t kept = 0;
  int64_t first_choices = 0;
  double last_key = -reference::kInfinity;  // the largest `lo` among their keys
  Location last_place{};                    // of the route that has it

  void add(const ExpertLoad& later);
};

struct RankRoutes {
  // Whether every token's ids are a legal choice. If not, capacity and losses cannot be judged.
  bool legal_choices = true;
  std::vector<ExpertLoad> loads;
  std::vector<TokenRoutes> tokens_with_drops;  // without padding

  // Over real tokens.
  int64_t real_tokens = 0;
  std::vector<reference::Bounded> probability_sums;
  reference::Bounded squared_log_sums;
};

// Checks all that concerns one token alone: its choice, weights, scores and draw. `tokens_before`
// counts those on lower ranks. A -1 can hide only an expert that `may_lose_routes`.
RankRoutes check_tokens(const CaseData& data, size_t rank, int64_t tokens_before,
                        const std::vector<bool>& may_lose_routes, MemoryBudget& memory,
                        Verdict& verdict);

}  // namespace moe::capacity_gate

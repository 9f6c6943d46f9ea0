// What one rank's ids show, and what their -1s may hide.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "reference/bounds/interval.hpp"
#include "suites/common/judging.hpp"
#include "suites/common/memory_budget.hpp"

namespace moe::gates {

// When a route may stand in its expert's queue; earlier stays. A position is a point, a weight a
// range (negated), and under `any` all routes share one range.
struct Turn {
  double earliest = 0;
  double latest = 0;
};

struct Contender {
  int64_t expert;
  double lo;  // the range of its probability, for ordering
  double hi;
  Turn turn;  // if it is in slot 0
  bool shown;
  bool draw_may_drop;  // if it is in slot 1
};

// A token's slots, and the experts that could fill them.
struct TokenRoutes {
  static constexpr int kHidden = -1;

  Place place;
  std::vector<Contender> contenders;  // by descending `lo`
  std::vector<int> slots;             // an index into `contenders`, or kHidden
  double turn_per_slot = 0;
  std::vector<int> pinned;  // while a search tries one way to fill the slots

  bool may_take(size_t contender, size_t slot) const {
    return !contenders[contender].shown &&
           (pinned.empty() || std::cmp_equal(pinned[slot], contender));
  }

  Turn turn(const Contender& contender, size_t slot) const {
    const double shift = turn_per_slot * static_cast<double>(slot);
    return {contender.turn.earliest + shift, contender.turn.latest + shift};
  }

  // Fills the hidden slots with contenders that `allowed(contender, slot)` accepts, so that some
  // perturbation makes the slots the k best in order. Returns the slots that it could fill.
  //
  // It takes the strongest contender that fits. That never loses a solution, provided that a
  // contender allowed in one slot is allowed in the later ones: a stronger one left waiting could
  // only block more.
  template <class Allowed>
  std::vector<int> fill(Allowed allowed) const {
    std::vector<int> filled;
    std::vector<bool> taken(contenders.size());
    size_t strongest = 0;
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      while (taken[strongest]) ++strongest;
      const auto fits = [&](size_t i) {
        return !taken[i] && contenders[i].hi >= contenders[strongest].lo;
      };
      size_t pick = slots[slot] == kHidden ? strongest : static_cast<size_t>(slots[slot]);
      while (slots[slot] == kHidden && pick < contenders.size() &&
             !(fits(pick) && may_take(pick, slot) && allowed(contenders[pick], slot))) {
        ++pick;
      }
      if (pick == contenders.size() || !fits(pick)) break;
      taken[pick] = true;
      filled.push_back(static_cast<int>(pick));
    }
    return filled;
  }

  std::vector<int> fill_freely() const {
    return fill([](const Contender&, size_t) { return true; });
  }

  template <class Allowed>
  bool can_fill(Allowed allowed) const {
    return fill(allowed).size() == slots.size();
  }
};

struct KeptRoute {
  Place place;
  double earliest;
};

// The routes that an expert visibly keeps.
struct ExpertLoad {
  int64_t kept = 0;
  int64_t first_choices = 0;
  std::optional<KeptRoute> last;  // the one whose turn is surely latest
};

struct RankRoutes {
  // Whether every token's ids are a legal choice. If not, capacity and losses cannot be judged.
  bool legal_choices = true;
  std::vector<ExpertLoad> loads;
  std::vector<TokenRoutes> open_tokens;  // the real tokens with a dropped route

  // Over real tokens.
  int64_t real_tokens = 0;
  std::vector<reference::Bounded> probability_sums;
  reference::Bounded squared_log_sums;
};

// Checks all that concerns one token alone: its choice, weights, scores and draw. `first_turn` is
// the number of tokens on lower ranks. `may_drop` says which experts could have dropped a route.
RankRoutes check_tokens(const CaseData& data, size_t rank, int64_t first_turn,
                        const std::vector<bool>& may_drop, MemoryBudget& memory, Verdict& verdict);

}  // namespace moe::gates

#include "suites/operations/capacity_gate/queues.hpp"

#include <fmt/core.h>

#include "harness/core/text.hpp"
#include "reference/capacity_gate/capacity.hpp"
#include "suites/operations/capacity_gate/ghost_search.hpp"

namespace moe::gates {
namespace {

using reference::kInfinity;

std::string describe(const Place& place) {
  std::vector<std::string> parts;
  for (const auto& [axis, index] : place.list()) parts.push_back(fmt::format("{} {}", axis, index));
  return join(parts, ", ");
}

std::string_view who_stays(std::string_view drop_policy) {
  if (drop_policy == "position") return "the earliest routes";
  return drop_policy == "slot" ? "first choices by token, then second choices"
                               : "the largest weights";
}

}  // namespace

Queues::Queues(std::span<const RankRoutes> ranks, std::vector<int64_t> capacities)
    : capacities_(std::move(capacities)), loads_(capacities_.size()) {
  for (const RankRoutes& rank : ranks) {
    for (size_t expert = 0; expert < loads_.size(); ++expert) {
      ExpertLoad& load = loads_[expert];
      const std::optional<KeptRoute>& last = rank.loads[expert].last;
      load.kept += rank.loads[expert].kept;
      if (last && (!load.last || last->earliest >= load.last->earliest)) load.last = last;
    }
    for (const TokenRoutes& token : rank.open_tokens) open_tokens_.push_back(&token);
  }
  find_earliest_cuts();
}

// A cut comes after every kept route, and after enough ghosts to fill the expert.
void Queues::find_earliest_cuts() {
  std::vector<std::vector<double>> ghost_turns(loads_.size());
  for (const TokenRoutes* token : open_tokens_) {
    if (token->slots.size() != 2 || token->slots[1] != TokenRoutes::kHidden) continue;
    for (const Contender& contender : token->contenders) {
      if (contender.shown || !may_be_ghost(contender, 1)) continue;
      ghost_turns[contender.expert].push_back(token->turn(contender, 1).earliest);
      has_ghosts_ = true;
    }
  }
  for (int64_t expert = 0; expert < experts(); ++expert) {
    const std::optional<KeptRoute>& last = loads_[expert].last;
    double cut = last ? last->earliest : -kInfinity;
    std::vector<double>& turns = ghost_turns[expert];
    if (room(expert) > std::ssize(turns)) {
      cut = kInfinity;
    } else if (room(expert) > 0) {
      std::ranges::nth_element(turns, turns.begin() + room(expert) - 1);
      cut = std::max(cut, turns[room(expert) - 1]);
    }
    earliest_cuts_.push_back(cut);
  }
}

void Queues::check(std::string_view drop_policy, Verdict& verdict) const {
  Verdict found;
  for (int64_t expert = 0; expert < experts(); ++expert) {
    const ExpertLoad& load = loads_[expert];
    if (room(expert) >= 0 || !load.last) continue;
    found.fail("capacity_exceeded", [&](Failure& failure) {
      failure.message = fmt::format(
          "expert {} keeps more routes than its capacity; this is the last of them", expert);
      failure.where = load.last->place.list();
      failure.got = fmt::format("{} routes", load.kept);
      failure.wanted = std::to_string(capacities_[expert]);
    });
  }
  for (const TokenRoutes* token : open_tokens_) {
    const auto hides = [&](const Contender& c, size_t slot) { return may_hide(*token, c, slot); };
    if (!token->can_fill(hides)) explain_drop(*token, drop_policy, found);
  }
  if (found.passed() && has_ghosts_) {
    if (const TokenRoutes* token = find_unexplained_token(*this)) {
      found.fail("capacity_with_draw", [&](Failure& failure) {
        failure.message =
            "no choice of dropped routes fills each expert exactly; a route that the draw drops "
            "must keep its place in the capacity";
        failure.where = token->place.list();
      });
    }
  }
  verdict.merge(found);
}

void Queues::explain_drop(const TokenRoutes& token, std::string_view drop_policy,
                          Verdict& verdict) const {
  const std::vector<int> filled = token.fill_freely();
  size_t slot = 0;
  while (slot + 1 < filled.size() && (token.slots[slot] != TokenRoutes::kHidden ||
                                      may_hide(token, token.contenders[filled[slot]], slot))) {
    ++slot;
  }
  const int64_t expert = token.contenders[filled[slot]].expert;
  const ExpertLoad& load = loads_[expert];
  const bool overtaken =
      load.last && token.turn(token.contenders[filled[slot]], slot).latest < load.last->earliest;
  const bool out_of_order = overtaken && earliest_cuts_[expert] < kInfinity;
  verdict.fail(out_of_order ? "drop_order" : "dropped_with_room", [&](Failure& failure) {
    failure.where = token.place.at("slot", static_cast<int64_t>(slot)).list();
    failure.got = "-1";
    failure.wanted = fmt::format("expert {}", expert);
    if (out_of_order) {
      failure.message =
          fmt::format("a full expert must keep {}, but it drops this route and keeps {}",
                      who_stays(drop_policy), describe(load.last->place));
    } else if (capacities_[expert] == reference::kUnlimited) {
      failure.message = "a route was dropped although there is no capacity limit";
    } else {
      failure.message =
          fmt::format("a route was dropped although its expert had room: it keeps {} of {}",
                      load.kept, capacities_[expert]);
    }
  });
}

}  // namespace moe::gates

#include "suites/operations/capacity_gate/queues.hpp"

#include <fmt/core.h>

#include "harness/core/text.hpp"
#include "reference/capacity_gate/capacity.hpp"
#include "suites/operations/capacity_gate/draw_search.hpp"

namespace moe::capacity_gate {
namespace {

using reference::kInfinity;

std::string describe(const Location& place) {
  std::vector<std::string> parts;
  for (const auto& [axis, index] : place.list()) parts.push_back(fmt::format("{} {}", axis, index));
  return join(parts, ", ");
}

std::string_view who_stays(Drop drop_policy) {
  if (drop_policy == Drop::kPosition) return "the earliest routes";
  return drop_policy == Drop::kSlot ? "first choices by token, then second choices"
                                    : "the largest weights";
}

}  // namespace

Queues::Queues(std::span<const RankRoutes> ranks, std::vector<int64_t> capacities)
    : capacities_(std::move(capacities)), loads_(capacities_.size()) {
  for (const RankRoutes& rank : ranks) {
    for (int64_t expert = 0; expert < experts(); ++expert) loads_[expert].add(rank.loads[expert]);
    for (const TokenRoutes& token : rank.tokens_with_drops) tokens_with_drops_.push_back(&token);
  }
  find_least_thresholds();
}

// A threshold comes after every kept route, and after enough draw drops to fill the expert's room.
void Queues::find_least_thresholds() {
  std::vector<std::vector<double>> draw_drop_keys(loads_.size());
  for (const TokenRoutes* token : tokens_with_drops_) {
    if (token->slots.size() != 2 || !token->is_dropped(1)) continue;
    for (const Candidate& candidate : token->candidates) {
      if (candidate.kept || !may_be_draw_drop(candidate, 1)) continue;
      draw_drop_keys[candidate.expert].push_back(token->key(candidate, 1).lo);
      may_have_draw_drops_ = true;
    }
  }
  for (int64_t expert = 0; expert < experts(); ++expert) {
    double threshold = loads_[expert].last_key;
    std::vector<double>& keys = draw_drop_keys[expert];
    if (room(expert) > std::ssize(keys)) {
      threshold = kInfinity;
    } else if (room(expert) > 0) {
      std::ranges::nth_element(keys, keys.begin() + room(expert) - 1);
      threshold = std::max(threshold, keys[room(expert) - 1]);
    }
    least_thresholds_.push_back(threshold);
  }
}

// Without draw drops the least thresholds suit all tokens at once, so each token is judged alone.
// With them, two tokens may count on the same draw drop, and only a search can tell.
Verdict Queues::check(Drop drop_policy) const {
  Verdict verdict;
  for (int64_t expert = 0; expert < experts(); ++expert) {
    const ExpertLoad& load = loads_[expert];
    if (room(expert) >= 0) continue;
    verdict.fail("capacity_exceeded", [&](Failure& failure) {
      failure.message = fmt::format(
          "expert {} keeps more routes than its capacity; this is the last of them", expert);
      failure.where = load.last_place.list();
      failure.got = fmt::format("{} routes", load.kept);
      failure.wanted = std::to_string(capacities_[expert]);
    });
  }
  for (const TokenRoutes* token : tokens_with_drops_) {
    const bool explained = token->has_choice(
        [&](const Candidate& c, size_t slot) { return may_be_dropped(*token, c, slot); });
    if (!explained) report_drop(*token, drop_policy, verdict);
  }
  if (!verdict.passed() || !may_have_draw_drops_) return verdict;
  if (const TokenRoutes* token = find_unexplained_token(*this)) {
    verdict.fail("capacity_with_draw", [&](Failure& failure) {
      failure.message =
          "no choice of dropped routes fills each expert exactly; a route that the draw drops "
          "must keep its place in the capacity";
      failure.where = token->place.list();
    });
  }
  return verdict;
}

// Names the first -1 that nothing explains, if the token asked for its strongest candidates.
void Queues::report_drop(const TokenRoutes& token, Drop drop_policy, Verdict& verdict) const {
  const Choice choice = token.strongest_choice();
  size_t slot = 0;
  while (slot + 1 < choice.size() &&
         (!token.is_dropped(slot) || may_be_dropped(token, token.candidates[choice[slot]], slot))) {
    ++slot;
  }
  const Candidate& candidate = token.candidates[choice[slot]];
  const int64_t expert = candidate.expert;
  const ExpertLoad& load = loads_[expert];
  const bool out_of_order =
      token.key(candidate, slot).hi < load.last_key && least_thresholds_[expert] < kInfinity;
  verdict.fail(out_of_order ? "drop_order" : "dropped_with_room", [&](Failure& failure) {
    failure.where = token.place.at("slot", static_cast<int64_t>(slot)).list();
    failure.got = "-1";
    failure.wanted = fmt::format("expert {}", expert);
    if (out_of_order) {
      failure.message =
          fmt::format("a full expert must keep {}, but it drops this route and keeps {}",
                      who_stays(drop_policy), describe(load.last_place));
    } else if (capacities_[expert] == reference::kUnlimited) {
      failure.message = "a route was dropped although there is no capacity limit";
    } else {
      failure.message =
          fmt::format("a route was dropped although its expert had room: it keeps {} of {}",
                      load.kept, capacities_[expert]);
    }
  });
}

}  // namespace moe::capacity_gate

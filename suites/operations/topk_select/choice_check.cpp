#include "suites/operations/topk_select/choice_check.hpp"

#include <fmt/core.h>

namespace moe::topk {

using reference::Bounded;

ChoiceCheck::ChoiceCheck(const ChoiceRules& rules, const reference::TopkRow& row,
                         const reference::Row& logits, const reference::Row& bias,
                         const IdRows& ids, const Place& place)
    : rules_(rules),
      row_(row),
      keys_(row.keys()),
      logits_(logits),
      bias_(bias),
      ids_(ids),
      place_(place),
      weakest_(std::ranges::min(ids.row(), {}, [&](int64_t e) { return keys_.hi[e]; })) {
  if (!rules.lowest_index) return;
  twins_.assign(ids.row().begin(), ids.row().end());
  std::ranges::sort(twins_, {}, [&](int64_t e) { return std::pair(identity_of(e), e); });
}

void ChoiceCheck::run(Verdict& verdict) const {
  if (rules_.top_groups < rules_.groups) {
    check_groups(verdict);
  } else if (const std::optional<Objection> objection = objection_in(0, logits_.size())) {
    report(*objection, verdict);
  }
  if (rules_.sorted) check_order(verdict);
}

std::string ChoiceCheck::describe(int64_t expert) const {
  return fmt::format("expert {} (key {})", expert, number(keys_.value[expert]));
}

std::optional<ChoiceCheck::Objection> ChoiceCheck::objection_in(int64_t first, int64_t end) const {
  std::optional<Objection> found;
  for (int64_t expert = first; expert < end; ++expert) {
    if (keys_.lo[expert] <= keys_.hi[weakest_] || ids_.slot_of(expert) >= 0) continue;
    if (!found || keys_.value[expert] > keys_.value[found->expert]) {
      found = {expert, ids_.slot_of(weakest_), false};
    }
  }
  for (int64_t expert = first; expert < end && !found && !twins_.empty(); ++expert) {
    if (keys_.hi[expert] < keys_.hi[weakest_] || ids_.slot_of(expert) >= 0) continue;
    const auto later =
        std::ranges::upper_bound(twins_, std::pair(identity_of(expert), expert), {},
                                 [&](int64_t e) { return std::pair(identity_of(e), e); });
    if (later != twins_.end() && identity_of(*later) == identity_of(expert)) {
      found = {expert, ids_.slot_of(*later), true};
    }
  }
  return found;
}

void ChoiceCheck::report(const Objection& objection, Verdict& verdict) const {
  const int64_t chosen = ids_.row()[objection.slot];
  verdict.fail(objection.about_a_tie ? "lowest_index" : "top_k", [&](Failure& failure) {
    failure.where = place_.at("slot", objection.slot).list();
    failure.got = describe(chosen);
    failure.wanted = describe(objection.expert);
    if (objection.about_a_tie) {
      failure.message = "among experts with the same logit and bias, the lower index comes first";
    } else {
      failure.message = "the ids must be the experts with the k largest keys";
      failure.bound = gap_allowed(keys_[objection.expert], keys_[chosen]);
    }
  });
}

// The ids may touch fewer groups than took part, so the others must be found: groups that could
// have scored high enough, and in which no expert objects to the choice.
void ChoiceCheck::check_groups(Verdict& verdict) const {
  const std::vector<Bounded> scores = row_.group_scores();
  const int64_t size = logits_.size() / rules_.groups;
  std::vector<bool> used(scores.size());
  int64_t weakest_slot = 0;
  const auto group_in = [&](int64_t slot) { return ids_.row()[slot] / size; };
  for (int64_t slot = 0; slot < std::ssize(ids_.row()); ++slot) {
    used[group_in(slot)] = true;
    if (scores[group_in(slot)].hi < scores[group_in(weakest_slot)].hi) weakest_slot = slot;
  }
  const auto fail = [&](std::string wanted, std::optional<double> bound) {
    verdict.fail("top_groups", [&](Failure& failure) {
      failure.message = fmt::format("the ids must lie in the {} best groups", rules_.top_groups);
      failure.where = place_.at("slot", weakest_slot).list();
      failure.got =
          fmt::format("expert {} of group {} (score {})", ids_.row()[weakest_slot],
                      group_in(weakest_slot), number(scores[group_in(weakest_slot)].value));
      failure.wanted = std::move(wanted);
      failure.bound = bound;
    });
  };
  const int64_t used_count = std::count(used.begin(), used.end(), true);
  if (used_count > rules_.top_groups) {
    return fail(fmt::format("fewer than {} groups", used_count), {});
  }

  std::vector<int64_t> unused;
  for (int64_t group = 0; group < rules_.groups; ++group) {
    if (!used[group]) unused.push_back(group);
  }
  const auto spare = static_cast<size_t>(rules_.top_groups - used_count);
  const Bounded& weakest_group = scores[group_in(weakest_slot)];
  std::ranges::sort(unused, std::greater(), [&](int64_t group) { return scores[group].lo; });
  if (const int64_t left_out = unused[spare]; scores[left_out].lo > weakest_group.hi) {
    return fail(
        fmt::format("group {} (score {}) before it", left_out, number(scores[left_out].value)),
        gap_allowed(scores[left_out], weakest_group));
  }

  const auto objection_from = [&](int64_t group) {
    return objection_in(group * size, (group + 1) * size);
  };
  for (int64_t group = 0; group < rules_.groups; ++group) {
    if (const auto objection = used[group] ? objection_from(group) : std::nullopt) {
      return report(*objection, verdict);
    }
  }

  // The cut between taken and left groups is best put as high as silent groups can reach. Then
  // every group that is surely above it must be silent, and there must be room for them all.
  std::vector<double> reach;
  std::optional<Objection> strongest;
  double strongest_lo = 0;
  for (const int64_t group : unused) {
    const std::optional<Objection> objection = objection_from(group);
    if (!objection) {
      reach.push_back(scores[group].hi);
    } else if (!strongest) {
      strongest = objection;
      strongest_lo = scores[group].lo;
    }
  }
  if (!strongest) return;
  std::ranges::sort(reach, std::greater());
  if (reach.size() < spare) return report(*strongest, verdict);
  const double cut = spare == 0 ? weakest_group.hi : std::min(weakest_group.hi, reach[spare - 1]);
  if (strongest_lo > cut || scores[unused[spare]].lo > cut) report(*strongest, verdict);
}

void ChoiceCheck::check_order(Verdict& verdict) const {
  const std::span<const int64_t> ids = ids_.row();
  int64_t lowest = ids.front();
  for (const int64_t expert : ids) {
    if (keys_.lo[expert] > keys_.hi[lowest]) {
      verdict.fail("sorted", [&](Failure& failure) {
        failure.message = "with 'sorted', slots must descend by key";
        failure.where = place_.at("slot", ids_.slot_of(lowest)).list();
        failure.got = describe(lowest);
        failure.wanted =
            fmt::format("{}, which is in slot {}", describe(expert), ids_.slot_of(expert));
        failure.bound = gap_allowed(keys_[expert], keys_[lowest]);
      });
      return;
    }
    if (keys_.hi[expert] < keys_.hi[lowest]) lowest = expert;
  }
  for (size_t i = 1; i < twins_.size(); ++i) {
    const int64_t lower = twins_[i - 1];
    const int64_t higher = twins_[i];
    if (identity_of(lower) == identity_of(higher) && ids_.slot_of(lower) > ids_.slot_of(higher)) {
      return report({lower, ids_.slot_of(higher), true}, verdict);
    }
  }
}

}  // namespace moe::topk

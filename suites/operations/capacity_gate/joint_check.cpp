// Without draw drops, tokens choose independently, so the capacity and the loss can be judged
// apart. With them, each rule may need a choice that the other forbids. So a backtracking search
// assumes a choice for one token after another, and judges the two apart again each time.
#include "suites/operations/capacity_gate/joint_check.hpp"

#include "harness/grids/cover.hpp"
#include "suites/operations/capacity_gate/losses.hpp"

namespace moe::capacity_gate {
namespace {

// Counted in tokens visited. Past it, the verdict of judging the two rules apart stands.
constexpr int64_t kMostJointWork = 20'000;

struct JointSearch {
  const CaseData& data;
  size_t first_rank;
  const std::vector<int64_t>& capacities;
  int64_t work = 0;

  Verdict check_apart(std::span<const RankRoutes> routes, const Queues& queues) const {
    Verdict verdict = queues.check(data.attributes[kDrop]);
    if (!verdict.passed()) return verdict;
    for (size_t i = 0; i < routes.size(); ++i) {
      check_aux_loss(data, first_rank + i, routes[i], queues, verdict);
    }
    return verdict;
  }

  // Whether the tokens without an assumed choice can be given one that suits both rules. A token
  // whose choice cannot change the loss needs none, since the capacity's own search covers it.
  bool choose_remaining(std::vector<RankRoutes>& routes, const Queues& queues) {
    for (size_t i = 0; i < routes.size(); ++i) {
      for (TokenRoutes& token : routes[i].tokens_with_drops) {
        if (token.assumed.empty() &&
            choice_changes_aux_loss(data, first_rank + i, routes[i], queues, token)) {
          return try_each_choice(token, routes);
        }
      }
    }
    return true;
  }

  // There are two slots, since only k = 2 has a draw.
  bool try_each_choice(TokenRoutes& token, std::vector<RankRoutes>& routes) {
    const auto options = [&](size_t slot) {
      return token.is_dropped(slot) ? token.candidates.size() : 1;
    };
    for (const Combination& choice : cover_product({options(0), options(1)})) {
      token.assumed.assign(choice.begin(), choice.end());
      if (token.strongest_choice().size() < token.slots.size()) continue;
      const Queues queues(routes, capacities);
      work += std::ssize(queues.tokens_with_drops());
      if (work > kMostJointWork ||
          (check_apart(routes, queues).passed() && choose_remaining(routes, queues))) {
        return true;
      }
    }
    token.assumed.clear();
    return false;
  }
};

}  // namespace

Verdict check_budget(const CaseData& data, size_t first_rank, std::span<const RankRoutes> routes,
                     const std::vector<int64_t>& capacities) {
  JointSearch search{.data = data, .first_rank = first_rank, .capacities = capacities};
  const Queues queues(routes, capacities);
  Verdict verdict = search.check_apart(routes, queues);
  if (!verdict.passed() || !queues.may_have_draw_drops()) return verdict;
  std::vector<RankRoutes> assumed(routes.begin(), routes.end());
  if (!search.choose_remaining(assumed, queues)) {
    verdict.fail("aux_loss", [](Failure& failure) {
      failure.message = "'aux_loss' fits only hidden experts that the capacity rules out";
    });
  }
  return verdict;
}

}  // namespace moe::capacity_gate

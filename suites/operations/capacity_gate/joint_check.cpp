// Without ghosts, tokens choose independently, so the capacity and the loss can be judged apart.
// With them, each may need a choice that the other rules out, and a search pins token after token.
#include "suites/operations/capacity_gate/joint_check.hpp"

#include "harness/cases/cover.hpp"
#include "suites/operations/capacity_gate/losses.hpp"

namespace moe::gates {
namespace {

// In open tokens visited. Past it, the verdict of judging the two rules apart stands.
constexpr int64_t kMostPinningWork = 20'000;

class JointCheck {
 public:
  JointCheck(const CaseData& data, size_t first_rank, const std::vector<int64_t>& capacities)
      : data_(data), first_rank_(first_rank), capacities_(capacities) {}

  Verdict run(std::span<const RankRoutes> routes) {
    const Queues queues(routes, capacities_);
    Verdict verdict = check_apart(routes, queues);
    if (!verdict.passed() || !queues.has_ghosts()) return verdict;
    std::vector<RankRoutes> pinned(routes.begin(), routes.end());
    if (!pin_next(pinned, Queues(pinned, capacities_))) {
      verdict.fail("aux_loss", [](Failure& failure) {
        failure.message = "'aux_loss' fits only hidden experts that the capacity rules out";
      });
    }
    return verdict;
  }

 private:
  Verdict check_apart(std::span<const RankRoutes> routes, const Queues& queues) const {
    Verdict verdict;
    queues.check(data_.attributes.text("drop"), verdict);
    if (!verdict.passed()) return verdict;
    for (size_t i = 0; i < routes.size(); ++i) {
      check_aux_loss(data_, first_rank_ + i, routes[i], queues, verdict);
    }
    return verdict;
  }

  bool pin_next(std::vector<RankRoutes>& routes, const Queues& queues) {
    for (size_t i = 0; i < routes.size(); ++i) {
      for (TokenRoutes& token : routes[i].open_tokens) {
        if (token.pinned.empty() &&
            choice_changes_aux_loss(data_, first_rank_ + i, routes[i], queues, token)) {
          return try_each_choice(token, routes);
        }
      }
    }
    return true;
  }

  bool try_each_choice(TokenRoutes& token, std::vector<RankRoutes>& routes) {
    const auto options = [&](size_t slot) {
      return token.slots[slot] == TokenRoutes::kHidden ? token.contenders.size() : 1;
    };
    for (const Combination& choice : cover_product({options(0), options(1)})) {
      token.pinned.assign(choice.begin(), choice.end());
      if (token.fill_freely().size() < token.slots.size()) continue;
      const Queues queues(routes, capacities_);
      work_ += std::ssize(queues.open_tokens());
      if (work_ > kMostPinningWork ||
          (check_apart(routes, queues).passed() && pin_next(routes, queues))) {
        return true;
      }
    }
    token.pinned.clear();
    return false;
  }

  const CaseData& data_;
  size_t first_rank_;
  const std::vector<int64_t>& capacities_;
  int64_t work_ = 0;
};

}  // namespace

Verdict check_budget(const CaseData& data, size_t first_rank, std::span<const RankRoutes> routes,
                     const std::vector<int64_t>& capacities) {
  return JointCheck(data, first_rank, capacities).run(routes);
}

}  // namespace moe::gates

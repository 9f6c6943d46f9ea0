#include "suites/operations/capacity_gate/losses.hpp"

#include <numeric>

#include "reference/capacity_gate/capacity_gate.hpp"
#include "suites/common/contract.hpp"
#include "suites/operations/capacity_gate/spec.hpp"

namespace moe::gates {
namespace {

using reference::AuxLoss;
using reference::Bounded;

// Past these sizes, neighbouring values are joined into a range: wider, but never too narrow.
constexpr size_t kMostRanges = 2048;
constexpr int kMostStepsForAToken = 2048;

// The steps of all tokens together, so that a batch full of ties takes no longer than another.
constexpr int kStepsAtFirst = 16 * kMostStepsForAToken;
constexpr int kStepsAddedByAToken = 8;

// Disjoint ranges in ascending order. Each `value` is one sum that the range holds.
using Ranges = std::vector<Bounded>;

void join_overlapping(Ranges& ranges) {
  std::ranges::sort(ranges, {}, &Bounded::lo);
  for (double gap = 0;;
       gap = std::max(2 * gap, (ranges.back().hi - ranges.front().lo) / kMostRanges)) {
    Ranges joined;
    for (const Bounded& range : ranges) {
      if (!joined.empty() && range.lo <= joined.back().hi + gap) {
        joined.back().hi = std::max(joined.back().hi, range.hi);
      } else {
        joined.push_back(range);
      }
    }
    ranges = std::move(joined);
    if (ranges.size() <= kMostRanges) return;
  }
}

// What a token's hidden routes may add to the sum over routes of their expert's total probability.
class HiddenSums {
 public:
  HiddenSums(const TokenRoutes& token, const Queues& queues, const std::vector<Bounded>& totals,
             size_t counted_slots)
      : token_(token),
        queues_(queues),
        totals_(totals),
        counted_slots_(counted_slots),
        taken_(token.contenders.size()) {}

  // Spends some of `steps_left`, and gives one range for all sums if they do not suffice.
  Ranges find(int& steps_left) {
    std::vector<double> lo;
    std::vector<double> hi;
    for (const Contender& contender : token_.contenders) {
      if (contender.shown || !queues_.may_hide(token_, contender, token_.slots.size() - 1)) {
        continue;
      }
      lo.push_back(totals_[contender.expert].lo);
      hi.push_back(totals_[contender.expert].hi);
    }
    const auto hidden =
        std::ranges::count(std::span(token_.slots).first(counted_slots_), TokenRoutes::kHidden);
    // With as many experts as slots, every order gives the same sum.
    if (hidden > 0 && std::ssize(lo) > hidden) {
      most_steps_ = std::min(steps_left, kMostStepsForAToken);
      extend(0, 0, {});
      steps_left -= std::min(steps_, most_steps_);
      if (steps_ <= most_steps_) {
        join_overlapping(sums_);
        return sums_;
      }
    }
    std::ranges::nth_element(lo, lo.begin() + hidden);
    std::ranges::nth_element(hi, hi.begin() + hidden, std::greater());
    const double least = std::accumulate(lo.begin(), lo.begin() + hidden, 0.0);
    const double most = std::accumulate(hi.begin(), hi.begin() + hidden, 0.0);
    return {{(least + most) / 2, least, most}};
  }

 private:
  // Tries every legal way to fill the slots from `slot` on.
  void extend(size_t slot, size_t strongest, const Bounded& sum) {
    if (slot == token_.slots.size()) return sums_.push_back(sum);
    while (taken_[strongest]) ++strongest;
    const bool hidden = token_.slots[slot] == TokenRoutes::kHidden;
    const size_t first = hidden ? strongest : static_cast<size_t>(token_.slots[slot]);
    const size_t end = hidden ? taken_.size() : first + 1;
    bool branched = false;
    for (size_t i = first; i < end && steps_ <= most_steps_; ++i) {
      const Contender& contender = token_.contenders[i];
      if (taken_[i] || contender.hi < token_.contenders[strongest].lo) continue;
      if (hidden && (!token_.may_take(i, slot) || !queues_.may_hide(token_, contender, slot))) {
        continue;
      }
      if (std::exchange(branched, true)) steps_ += static_cast<int>(token_.slots.size() - slot);
      taken_[i] = true;
      extend(slot + 1, strongest,
             hidden && slot < counted_slots_ ? sum + totals_[contender.expert] : sum);
      taken_[i] = false;
    }
  }

  const TokenRoutes& token_;
  const Queues& queues_;
  const std::vector<Bounded>& totals_;
  size_t counted_slots_;
  std::vector<bool> taken_;
  Ranges sums_;
  int steps_ = 0;
  int most_steps_ = 0;
};

// Every sum that some choice of the hidden experts gives, each with its bound.
Ranges possible_sums(const RankRoutes& routes, const Queues& queues, AuxLoss kind, size_t k) {
  Bounded certain;
  for (size_t expert = 0; expert < routes.loads.size(); ++expert) {
    const ExpertLoad& load = routes.loads[expert];
    certain += routes.probability_sums[expert] *
               static_cast<double>(kind == AuxLoss::kFirstChoice ? load.first_choices : load.kept);
  }
  if (kind == AuxLoss::kKept) return {certain};
  std::vector<Ranges> choices;
  int steps_left = kStepsAtFirst;
  for (const TokenRoutes& token : routes.open_tokens) {
    steps_left = std::min(steps_left + kStepsAddedByAToken, kStepsAtFirst);
    Ranges sums =
        HiddenSums(token, queues, routes.probability_sums, kind == AuxLoss::kFirstChoice ? 1 : k)
            .find(steps_left);
    if (sums.size() == 1) {
      certain += sums.front();
    } else {
      choices.push_back(std::move(sums));
    }
  }
  Ranges sums{certain};
  for (const Ranges& choice : choices) {
    Ranges next;
    for (const Bounded& sum : sums) {
      for (const Bounded& option : choice) next.push_back(sum + option);
    }
    join_overlapping(next);
    sums = std::move(next);
  }
  return sums;
}

reference::Arithmetic arithmetic_of(const CaseData& data) {
  return reference::Arithmetic(reference::Format::named(data.attributes.text("compute")));
}

}  // namespace

bool choice_changes_aux_loss(const CaseData& data, size_t rank, const RankRoutes& routes,
                             const Queues& queues, const TokenRoutes& token) {
  const auto kind = chosen<AuxLoss>(data.attributes, aux_loss_field());
  const size_t counted = kind == AuxLoss::kFirstChoice ? 1 : token.slots.size();
  int steps_left = kMostStepsForAToken;
  return kind != AuxLoss::kKept && data.ranks[rank].outputs.contains("aux_loss") &&
         HiddenSums(token, queues, routes.probability_sums, counted).find(steps_left).size() > 1;
}

void check_z_loss(const CaseData& data, size_t rank, const RankRoutes& routes, Verdict& verdict) {
  const Tensor* output = find(data.ranks[rank].outputs, "z_loss");
  if (output == nullptr || routes.real_tokens == 0) return;
  FloatOutput(*output, "z_loss", "'z_loss' must be the mean over real tokens of logsumexp squared",
              verdict)
      .check(0, reference::z_loss(arithmetic_of(data), routes.squared_log_sums, routes.real_tokens),
             Place::on_rank(data, rank));
}

void check_aux_loss(const CaseData& data, size_t rank, const RankRoutes& routes,
                    const Queues& queues, Verdict& verdict) {
  const Tensor* output = find(data.ranks[rank].outputs, "aux_loss");
  reference::AuxLossTerms terms{chosen<AuxLoss>(data.attributes, aux_loss_field()),
                                routes.real_tokens, std::ssize(routes.loads),
                                data.attributes.integer("k"), 0};
  for (const ExpertLoad& load : routes.loads) terms.kept_routes += load.kept;
  if (output == nullptr || terms.is_free()) return;

  const double got = output->real(0);
  Ranges losses = possible_sums(routes, queues, terms.kind, static_cast<size_t>(terms.k));
  for (Bounded& loss : losses) loss = terms.loss(arithmetic_of(data), loss);
  const Bounded nearest = std::ranges::min(
      losses, {}, [&](const Bounded& loss) { return std::max(loss.lo - got, got - loss.hi); });
  FloatOutput(*output, "aux_loss",
              "'aux_loss' must follow the formula of '" + data.attributes.text("aux_loss") + "'",
              verdict)
      .check(0, nearest, Place::on_rank(data, rank));
}

}  // namespace moe::gates

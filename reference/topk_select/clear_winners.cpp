#include "reference/topk_select/clear_winners.hpp"

#include <numeric>
#include <utility>

namespace moe::reference {

namespace {

// Twins must not be told apart by the last bit of a vectorised exp, whose results are at most 1.
bool is_clearly_above(double a, double b) {
  return a > b + 1e-14 * (1 + std::min(std::abs(a), std::abs(b)));
}

}  // namespace

ClearWinners::ClearWinners(const Arithmetic& arithmetic, const TopkRules& rules, const Row& bias,
                           int64_t top_groups, bool sorted)
    : arithmetic_(arithmetic),
      rules_(rules),
      bias_(bias),
      top_groups_(top_groups),
      sorted_(sorted) {}

// Takes the other groups' keys out. Returns false on a tie at the cut.
bool ClearWinners::keep_best_groups(double factor) {
  keys_ = numerators_ * factor + bias_;
  const Eigen::Index size = keys_.size() / rules_.groups;
  group_scores_.resize(rules_.groups);
  for (Eigen::Index group = 0; group < rules_.groups; ++group) {
    const auto keys = keys_.segment(group * size, size);
    group_scores_[group] = rules_.group_by_max ? keys.maxCoeff() : sum_of_top_two(keys);
  }
  Row ranked = group_scores_;
  std::nth_element(ranked.begin(), ranked.begin() + top_groups_, ranked.end(), std::greater());
  const double best_left_out = ranked[top_groups_];
  for (Eigen::Index group = 0; group < rules_.groups; ++group) {
    if (group_scores_[group] <= best_left_out) offsets_.segment(group * size, size) = -kInfinity;
  }
  return (group_scores_ > best_left_out).count() == top_groups_;
}

bool ClearWinners::beat_the_rest(double factor, std::span<const int64_t> chosen) {
  offsets_ = bias_;
  if (top_groups_ < rules_.groups && !keep_best_groups(factor)) return false;
  double weakest = kInfinity;
  for (const int64_t expert : chosen) {
    const double key = numerators_[expert] * factor + std::exchange(offsets_[expert], -kInfinity);
    if (sorted_ && !is_clearly_above(weakest, key)) return false;
    weakest = std::min(weakest, key);
  }
  return is_clearly_above(weakest, largest_sum(numerators_, factor, offsets_));
}

std::optional<std::vector<Bounded>> ClearWinners::weights(const Row& logits,
                                                          std::span<const int64_t> chosen) {
  const bool softmax = rules_.scoring == Scoring::kSoftmax;
  if (rules_.softcap > 0 || rules_.scoring == Scoring::kIdentity) return std::nullopt;
  const RowSurvey seen = survey(logits);
  if (!arithmetic_.is_mild(seen)) return std::nullopt;
  const Exponentials sums = exponentials(logits, softmax ? seen.largest : 0, numerators_);
  if (!softmax) numerators_ /= 1 + numerators_;
  if (!beat_the_rest(softmax ? 1 / sums.sum : 1, chosen)) return std::nullopt;

  slots_.resize(chosen.size());
  std::iota(slots_.begin(), slots_.end(), 0);
  chosen_bias_ = bias_(chosen);
  if (softmax) {
    arithmetic_.mild_softmax(logits, seen.largest, numerators_, sums, chosen, scores_);
  } else {
    scores_ = arithmetic_.sigmoid(arithmetic_.operands(logits(chosen)));
  }
  return TopkWeights(arithmetic_, rules_, scores_, chosen_bias_).of(slots_);
}

}  // namespace moe::reference

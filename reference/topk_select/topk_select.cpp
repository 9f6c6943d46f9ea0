#include "reference/topk_select/topk_select.hpp"

namespace moe::reference {
namespace {

// Below this sum of the chosen scores, an implementation's guard against 0/0 may shrink weights.
constexpr double kLeastExactSum = 1e-12;

// In f32, the share of a row's largest chosen score that key - bias may lose. A tiny score beside a
// large bias loses all its digits that way, which is a fault and no rounding.
constexpr double kMostLostInBias = 1.0 / 64;

// Below this, ratios of scores are found from their logarithms.
constexpr double kLeastInDouble = 1e-250;

Scores score(const Arithmetic& arithmetic, const TopkRules& rules, const Row& logits) {
  Logits z = arithmetic.operands(logits);
  if (rules.softcap > 0) z = arithmetic.softcap(z, rules.softcap);
  if (rules.scoring == Scoring::kSoftmax) return arithmetic.softmax(z);
  return rules.scoring == Scoring::kSigmoid ? arithmetic.sigmoid(z) : arithmetic.identity(z);
}

}  // namespace

double sum_of_top_two(const Eigen::Ref<const Row>& keys) {
  double first = -kInfinity;
  double second = -kInfinity;
  for (const double key : keys) {
    second = std::max(second, std::min(first, key));
    first = std::max(first, key);
  }
  return second == -kInfinity ? second : first + second;
}

bool TopkRow::is_free(const Arithmetic& arithmetic, const TopkRules& rules, const Row& logits) {
  // A logit past the range of `compute` is infinite once it is rounded. A softcap undoes that.
  const double overflow = rules.softcap > 0 ? kInfinity : arithmetic.format().overflow();
  return !(logits < overflow).all() || (logits <= -overflow).all();
}

TopkRow::TopkRow(const Arithmetic& arithmetic, const TopkRules& rules, const Row& logits,
                 const Row& bias)
    : arithmetic_(arithmetic),
      rules_(rules),
      bias_(bias),
      scores_(score(arithmetic, rules, logits)),
      keys_(scores_.relative) {
  if ((bias == 0).all()) {
    keys_.lo -= scores_.underflow;
    keys_.hi += scores_.underflow;
    return;
  }
  for (Eigen::Index e = 0; e < bias.size(); ++e) {
    keys_.set(e, arithmetic.add_bias(scores_.full[e], bias[e]));
  }
}

std::vector<Bounded> TopkRow::group_scores() const {
  const Eigen::Index size = keys_.value.size() / rules_.groups;
  std::vector<Bounded> scores;
  for (Eigen::Index first = 0; first < keys_.value.size(); first += size) {
    const auto of = [&](const Row& keys) {
      const auto group = keys.segment(first, size);
      return rules_.group_by_max ? group.maxCoeff() : sum_of_top_two(group);
    };
    const Bounded group{of(keys_.value), of(keys_.lo), of(keys_.hi)};
    scores.push_back(rules_.group_by_max ? group : arithmetic_.rounded(group));
  }
  return scores;
}

std::vector<Bounded> TopkWeights::of(std::span<const int64_t> chosen) const {
  const std::vector<double> recovery = recovery_errors(chosen);
  std::vector<Bounded> weights(chosen.size());
  if (rules_.renormalize) {
    weights = renormalized(chosen, recovery);
  } else {
    std::ranges::transform(chosen, recovery, weights.begin(), [&](int64_t e, double error) {
      return scores_.full[e].widened(0, error);
    });
  }
  if (rules_.scale == 1) return weights;
  for (Bounded& weight : weights) weight = arithmetic_.rounded(weight * rules_.scale, 2);
  return weights;
}

std::vector<double> TopkWeights::recovery_errors(std::span<const int64_t> chosen) const {
  const bool in_f32 = arithmetic_.format().unit <= kUnit;
  const double most =
      in_f32 ? kMostLostInBias * scores_.full.value(chosen).abs().maxCoeff() : kInfinity;
  std::vector<double> errors(chosen.size());
  std::ranges::transform(chosen, errors.begin(), [&](int64_t e) {
    return std::min(arithmetic_.recovery_error(scores_.full[e], bias_[e]), most);
  });
  return errors;
}

std::vector<Bounded> TopkWeights::renormalized(std::span<const int64_t> chosen,
                                               const std::vector<double>& recovery) const {
  std::vector<Bounded> parts(chosen.size());
  Bounded sum;
  for (size_t slot = 0; slot < chosen.size(); ++slot) {
    parts[slot] = scores_.comparable(chosen[slot]).widened(0, recovery[slot]).at_least(0);
    sum += scores_.full[chosen[slot]].widened(0, recovery[slot]).at_least(0);
  }
  const std::vector<Bounded> rests = sums_of_others(parts);
  std::vector<Bounded> weights;
  weights.reserve(chosen.size());
  for (size_t slot = 0; slot < chosen.size(); ++slot) {
    Bounded weight =
        arithmetic_.share(parts[slot], rests[slot], static_cast<double>(chosen.size()));
    if (sum.lo < kLeastExactSum) {
      weight.lo = 0;
      weight.hi = std::min(weight.hi, most_of_tiny_sum(chosen, recovery, slot));
    }
    if (rules_.renormalize_eps > 0) {
      weight = arithmetic_.rounded(weight * epsilon_factor(sum)).at_least(0);
    }
    weights.push_back(weight);
  }
  return weights;
}

Bounded TopkWeights::epsilon_factor(const Bounded& sum) const {
  const Bounded epsilon = arithmetic_.operand(rules_.renormalize_eps).at_least(0);
  return {sum.value / (sum.value + epsilon.value), sum.lo / (sum.lo + epsilon.hi),
          sum.hi / (sum.hi + epsilon.lo)};
}

// With tiny scores the general bound allows anything up to 1. But a weight grows only when other
// scores are lost while its own survives, and underflow never takes a larger score before it.
double TopkWeights::most_of_tiny_sum(std::span<const int64_t> chosen,
                                     const std::vector<double>& recovery, size_t slot) const {
  const Format& format = arithmetic_.format();
  const int64_t expert = chosen[slot];
  if (std::ranges::all_of(chosen,
                          [&](int64_t e) { return scores_.relative.value[e] < kLeastInDouble; })) {
    double others = 0;
    for (const int64_t e : chosen) {
      if (e != expert) others += std::exp(scores_.exponents[e].lo - scores_.exponents[expert].hi);
    }
    // NaN stands for 0/0, between experts at -inf.
    return arithmetic_
        .share(Bounded::exactly(1), Bounded::exactly(std::isnan(others) ? 0 : others),
               static_cast<double>(chosen.size()))
        .hi;
  }
  Bounded own = scores_.relative[expert];
  const double half_step = format.least_step() / 2;
  // An implementation may keep more precision than `compute`, so f32 decides what can survive.
  const Format widest = Format::named("f32");
  const bool survives_underflow = own.hi >= widest.least_step() / 2;
  const bool survives_recovery =
      survives_underflow && own.hi >= widest.unit / 2 * std::abs(bias_[expert]);
  const auto lossy = [&](size_t of_slot) {
    return scores_.relative[chosen[of_slot]]
        .widened(0, (survives_recovery ? recovery[of_slot] : 0) +
                        (survives_underflow ? 4 * half_step : 0))
        .at_least(0);
  };
  Bounded rest;
  for (size_t other = 0; other < chosen.size(); ++other) {
    const Bounded score = scores_.relative[chosen[other]];
    const bool flushed =
        survives_underflow && score.lo < scores_.underflow && score.value < own.value;
    if (other != slot && !flushed) rest += lossy(other);
  }
  own = lossy(slot);
  return arithmetic_.share(own, rest, static_cast<double>(chosen.size())).hi;
}

}  // namespace moe::reference

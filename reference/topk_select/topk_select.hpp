#pragma once

#include <span>
#include <vector>

#include "reference/bounds/bounds.hpp"

namespace moe::reference {

enum class Scoring : uint8_t { kSoftmax, kSigmoid, kIdentity };

struct TopkRules {
  Scoring scoring = Scoring::kSoftmax;
  double softcap = 0;
  bool renormalize = false;
  double scale = 1;
  int64_t groups = 1;
  bool group_by_max = false;
  double renormalize_eps = 0;
};

double sum_of_top_two(const Eigen::Ref<const Row>& keys);

// The weights of chosen experts, before they are stored in the output's dtype.
class TopkWeights {
 public:
  TopkWeights(const Arithmetic& arithmetic, const TopkRules& rules, const Scores& scores,
              const Row& bias)
      : arithmetic_(arithmetic), rules_(rules), scores_(scores), bias_(bias) {}

  std::vector<Bounded> of(std::span<const int64_t> chosen) const;

 private:
  // For each slot, what its score may gain or lose by being recovered as key - bias.
  std::vector<double> recovery_errors(std::span<const int64_t> chosen) const;
  std::vector<Bounded> renormalized(std::span<const int64_t> chosen,
                                    const std::vector<double>& recovery) const;
  // sum / (sum + renormalize_eps)
  Bounded epsilon_factor(const Bounded& sum) const;
  double most_of_tiny_sum(std::span<const int64_t> chosen, const std::vector<double>& recovery,
                          size_t slot) const;

  const Arithmetic& arithmetic_;
  const TopkRules& rules_;
  const Scores& scores_;
  const Row& bias_;
};

// One token of `topk_select`.
class TopkRow {
 public:
  // Whether any different ids and any weights are legal for these logits.
  static bool is_free(const Arithmetic& arithmetic, const TopkRules& rules, const Row& logits);

  // `bias` is all zeros when there is none. It, the rules and the arithmetic must outlive the row.
  TopkRow(const Arithmetic& arithmetic, const TopkRules& rules, const Row& logits, const Row& bias);

  const BoundedRow& keys() const { return keys_; }
  std::vector<Bounded> group_scores() const;

  std::vector<Bounded> weights(std::span<const int64_t> chosen) const {
    return TopkWeights(arithmetic_, rules_, scores_, bias_).of(chosen);
  }

 private:
  const Arithmetic& arithmetic_;
  const TopkRules& rules_;
  const Row& bias_;
  Scores scores_;
  BoundedRow keys_;
};

}  // namespace moe::reference

#pragma once

#include <span>
#include <vector>

#include "reference/bounds/bounds.hpp"

namespace moe::reference {

enum class Weighting : uint8_t { kLogit, kSoftmax, kSelectedSoftmax, kKeptSoftmax };
enum class AuxLoss : uint8_t { kAllRoutes, kFirstChoice, kKept };

// One real token of `capacity_gate`.
class GateRow {
 public:
  // `ids` is the token's row of the output, with -1 for a dropped route; the others are in range.
  GateRow(const Arithmetic& arithmetic, Weighting weighting, Logits z,
          std::span<const int64_t> ids);

  // The experts that rounding could put among the k best, by descending `order(e).lo`.
  const std::vector<int64_t>& contenders() const { return contenders_; }
  Bounded order(int64_t expert) const { return scores_.comparable(expert); }

  Bounded score(int64_t expert) const;  // its entry in `scores`
  const BoundedRow& probabilities() const { return scores_.full; }
  const Bounded& log_sum_exp() const { return scores_.log_sum_exp; }

  // The weight of the route that `slot` shows.
  Bounded weight(size_t slot) const;

  // What the draw and the policy `weight` compare, for the route in `slot` or for a contender
  // that a dropped slot may hide. Under `kept_softmax` that is p.
  Bounded merit(size_t slot) const;
  Bounded hidden_merit(int64_t expert) const;

 private:
  void find_contenders();
  void bound_slots();
  Bounded part(int64_t expert) const { return order(expert).at_least(0); }
  bool may_fill(int64_t expert, size_t slot) const;

  const Arithmetic& arithmetic_;
  Weighting weighting_;
  Logits z_;
  std::span<const int64_t> ids_;
  Scores scores_;
  std::vector<int64_t> contenders_;
  std::vector<Bounded> slot_orders_;  // the range of each slot's value, whoever fills it
  std::vector<Bounded> rests_;        // for each slot, the sum over the others that normalise it
};

// The auxiliary loss, from the sum over experts of (counted routes) * (sum over tokens of p).
struct AuxLossTerms {
  AuxLoss kind;
  int64_t real_tokens;
  int64_t experts;
  int64_t k;
  int64_t kept_routes;

  bool is_free() const { return real_tokens == 0 || (kind == AuxLoss::kKept && kept_routes == 0); }
  Bounded loss(const Arithmetic& arithmetic, const Bounded& weighted_sum) const;
};

// From the sum over real tokens of logsumexp squared.
Bounded z_loss(const Arithmetic& arithmetic, const Bounded& sum_of_squares, int64_t real_tokens);

}  // namespace moe::reference

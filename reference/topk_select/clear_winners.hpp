// The usual token of `topk_select`, judged with one pass over its row.
#pragma once

#include <optional>

#include "reference/topk_select/topk_select.hpp"

namespace moe::reference {

// A choice that exact arithmetic makes, with no tie at its edge, is legal whatever the bounds. Then
// only the chosen experts need any. Every other row is left to TopkRow, which also explains faults.
class ClearWinners {
 public:
  // These must outlive it.
  ClearWinners(const Arithmetic& arithmetic, const TopkRules& rules, const Row& bias,
               int64_t top_groups, bool sorted);

  // As TopkRow::weights, or nothing if the ids are not clear winners. They must all differ.
  std::optional<std::vector<Bounded>> weights(const Row& logits, std::span<const int64_t> chosen);

 private:
  // An expert's key is its numerator times `factor`, plus its offset.
  bool keep_best_groups(double factor);
  bool beat_the_rest(double factor, std::span<const int64_t> chosen);

  const Arithmetic& arithmetic_;
  const TopkRules& rules_;
  const Row& bias_;
  int64_t top_groups_;
  bool sorted_;
  // Kept from row to row, to spare allocations.
  Row numerators_;
  Row offsets_;  // the bias, or -inf for an expert that is out
  Row keys_;
  Scores scores_;
  Row group_scores_;
  Row chosen_bias_;
  std::vector<int64_t> slots_;
};

}  // namespace moe::reference

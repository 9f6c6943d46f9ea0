#include "reference/capacity_gate/capacity_gate.hpp"

namespace moe::reference {
namespace {

constexpr double kLeastKeptSum = 0x1p-23;

Bounded hull(const Bounded& a, const Bounded& b) {
  return {a.value, std::min(a.lo, b.lo), std::max(a.hi, b.hi)};
}

// The `count` largest, in descending order.
std::vector<double> largest(const Row& values, size_t count) {
  std::vector<double> top(count);
  std::partial_sort_copy(values.begin(), values.end(), top.begin(), top.end(), std::greater());
  return top;
}

}  // namespace

GateRow::GateRow(const Arithmetic& arithmetic, Weighting weighting, Logits z,
                 std::span<const int64_t> ids)
    : arithmetic_(arithmetic),
      weighting_(weighting),
      z_(std::move(z)),
      ids_(ids),
      scores_(arithmetic.softmax(z_)) {
  find_contenders();
  if (weighting == Weighting::kSelectedSoftmax || weighting == Weighting::kKeptSoftmax) {
    bound_slots();
  }
}

void GateRow::find_contenders() {
  const std::vector<double> lo = largest(scores_.relative.lo, ids_.size());
  const std::vector<double> hi = largest(scores_.relative.hi, ids_.size());
  for (size_t slot = 0; slot < ids_.size(); ++slot) {
    slot_orders_.push_back(Bounded{lo[slot], lo[slot], hi[slot]}.widened(0, scores_.underflow));
  }
  for (int64_t expert = 0; expert < z_.value.size(); ++expert) {
    if (order(expert).hi >= slot_orders_.back().lo) contenders_.push_back(expert);
  }
  const auto least = [&](int64_t expert) { return scores_.relative.lo[expert]; };
  // A row of ties makes every expert a contender, and they are then in order already.
  if (!std::ranges::is_sorted(contenders_, std::greater(), least)) {
    std::ranges::stable_sort(contenders_, std::greater(), least);
  }
}

bool GateRow::may_fill(int64_t expert, size_t slot) const {
  const Bounded own = order(expert);
  return own.hi >= slot_orders_[slot].lo && own.lo <= slot_orders_[slot].hi;
}

void GateRow::bound_slots() {
  std::vector<bool> shown(z_.value.size());
  for (const int64_t expert : ids_) {
    if (expert >= 0) shown[expert] = true;
  }
  std::vector<Bounded> parts(ids_.size());
  for (size_t slot = 0; slot < ids_.size(); ++slot) {
    if (ids_[slot] >= 0) {
      parts[slot] = part(ids_[slot]);
    } else if (weighting_ == Weighting::kSelectedSoftmax) {
      parts[slot] = {part(contenders_[slot]).value, kInfinity, 0};
      for (const int64_t expert : contenders_) {
        if (!shown[expert] && may_fill(expert, slot)) parts[slot] = hull(parts[slot], part(expert));
      }
    }
  }
  rests_ = sums_of_others(parts);
}

Bounded GateRow::score(int64_t expert) const {
  return weighting_ == Weighting::kLogit ? arithmetic_.format().overflowing(z_[expert])
                                         : scores_.full[expert];
}

Bounded GateRow::weight(size_t slot) const {
  const int64_t expert = ids_[slot];
  if (rests_.empty()) return score(expert);
  const Bounded share =
      arithmetic_.share(part(expert), rests_[slot], static_cast<double>(ids_.size()));
  if (weighting_ == Weighting::kSelectedSoftmax) return share;
  // p / max(sum, floor) is the lesser of p / sum and p / floor.
  const Bounded floored =
      score(expert).widened(arithmetic_.division_error(), 0) * (1 / kLeastKeptSum);
  return {std::min(share.value, floored.value), std::min(share.lo, floored.lo),
          std::min(share.hi, floored.hi)};
}

Bounded GateRow::merit(size_t slot) const {
  return weighting_ == Weighting::kKeptSoftmax ? score(ids_[slot]) : weight(slot);
}

Bounded GateRow::hidden_merit(int64_t expert) const {
  if (weighting_ != Weighting::kSelectedSoftmax) return score(expert);
  Bounded rest{1, kInfinity, 0};
  for (size_t slot = 0; slot < ids_.size(); ++slot) {
    if (ids_[slot] < 0 && may_fill(expert, slot)) rest = hull(rests_[slot], rest);
  }
  return arithmetic_.share(part(expert), rest, static_cast<double>(ids_.size()));
}

Bounded AuxLossTerms::loss(const Arithmetic& arithmetic, const Bounded& weighted_sum) const {
  const auto rows = static_cast<double>(kind == AuxLoss::kKept ? kept_routes : real_tokens);
  const double scale = static_cast<double>(experts) /
                       static_cast<double>(kind == AuxLoss::kAllRoutes ? k : 1) / (rows * rows);
  // A sum over tokens within one over experts, or the other way round.
  const Bounded over_tokens =
      weighted_sum.widened(arithmetic.sum_error(static_cast<double>(real_tokens)), 0);
  return arithmetic.scaled_sum(over_tokens, static_cast<double>(experts), scale);
}

Bounded z_loss(const Arithmetic& arithmetic, const Bounded& sum_of_squares, int64_t real_tokens) {
  const auto tokens = static_cast<double>(real_tokens);
  return arithmetic.scaled_sum(sum_of_squares, tokens, 1 / tokens);
}

}  // namespace moe::reference

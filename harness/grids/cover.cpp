#include "harness/grids/cover.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

namespace moe {
namespace {

constexpr int kCandidates = 12;  // legal completions compared for each new combination
constexpr int kAttempts = 200;   // completions tried before a pair counts as impossible

class PairCover {
 public:
  PairCover(const std::vector<size_t>& sizes, RandomStream random,
            const std::function<bool(const Combination&)>& is_legal)
      : sizes_(sizes), first_(sizes.size() + 1), random_(random), is_legal_(is_legal) {
    std::partial_sum(sizes.begin(), sizes.end(), first_.begin() + 1);
    met_.resize(first_.back() * first_.back());
  }

  std::vector<Combination> build() {
    // The widest dimensions first: their pairs need the most rows, and the rest fit in beside.
    std::vector<size_t> order(sizes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t d) { return sizes_[d]; });
    for (size_t i = 0; i < order.size(); ++i) {
      for (size_t j = i + 1; j < order.size(); ++j) cover(order[i], order[j]);
    }
    return std::move(rows_);
  }

 private:
  size_t cell(size_t a, size_t option_a, size_t b, size_t option_b) const {
    return (first_[a] + option_a) * first_.back() + first_[b] + option_b;
  }

  template <class Visit>
  void for_each_cell(const Combination& row, Visit visit) const {
    for (size_t a = 0; a < row.size(); ++a) {
      for (size_t b = 0; b < row.size(); ++b) visit(cell(a, row[a], b, row[b]));
    }
  }

  void cover(size_t a, size_t b) {
    for (size_t option_a = 0; option_a < sizes_[a]; ++option_a) {
      for (size_t option_b = 0; option_b < sizes_[b]; ++option_b) {
        if (met_[cell(a, option_a, b, option_b)]) continue;
        if (std::optional<Combination> row = best_row(a, option_a, b, option_b)) {
          for_each_cell(*row, [&](size_t at) { met_[at] = true; });
          rows_.push_back(std::move(*row));
        }
      }
    }
  }

  std::optional<Combination> best_row(size_t a, size_t option_a, size_t b, size_t option_b) {
    std::optional<Combination> best;
    size_t best_gain = 0;
    Combination row(sizes_.size());
    std::set<Combination> illegal;  // a refusal is slow, and few completions are drawn many times
    for (int attempt = 0, legal = 0; attempt < kAttempts && legal < kCandidates; ++attempt) {
      for (size_t d = 0; d < row.size(); ++d) {
        row[d] = static_cast<size_t>(random_.below(draws_++, static_cast<int64_t>(sizes_[d])));
      }
      row[a] = option_a;
      row[b] = option_b;
      size_t gain = 0;
      for_each_cell(row, [&](size_t at) { gain += met_[at] ? 0 : 1; });
      if (gain > best_gain) {
        if (illegal.contains(row) || !is_legal_(row)) {
          illegal.insert(row);
          continue;
        }
        best = row;
        best_gain = gain;
      }
      ++legal;
    }
    return best;
  }

  const std::vector<size_t>& sizes_;
  std::vector<size_t> first_;  // each dimension's first option, when all are numbered in one run
  std::vector<bool> met_;
  std::vector<Combination> rows_;
  RandomStream random_;
  int64_t draws_ = 0;
  const std::function<bool(const Combination&)>& is_legal_;
};

}  // namespace

std::vector<Combination> cover_product(const std::vector<size_t>& sizes) {
  std::vector<Combination> rows;
  Combination row(sizes.size());
  for (size_t d = 1; d > 0;) {
    rows.push_back(row);
    for (d = row.size(); d > 0 && ++row[d - 1] == sizes[d - 1]; --d) row[d - 1] = 0;
  }
  return rows;
}

std::vector<Combination> cover_pairs(const std::vector<size_t>& sizes, RandomStream random,
                                     const std::function<bool(const Combination&)>& is_legal) {
  if (sizes.size() >= 2) return PairCover(sizes, random, is_legal).build();
  std::vector<Combination> rows = cover_product(sizes);
  std::erase_if(rows, std::not_fn(is_legal));
  return rows;
}

}  // namespace moe

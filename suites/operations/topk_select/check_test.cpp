// On tiny rows full of exact ties, the checker must agree with a search of all legal answers.
#include <gtest/gtest.h>

#include <bit>

#include "harness/grids/cover.hpp"
#include "harness/spec/validate.hpp"
#include "suites/catalog.hpp"
#include "suites/operations/topk_select/spec.hpp"

namespace moe::topk_select {
namespace {

struct TinyRow {
  static constexpr size_t kExperts = 8;
  static constexpr size_t kGroups = 4;

  std::vector<double> keys;
  int top_groups;
  bool by_max;
  bool sorted;
  bool lowest_index;

  double group_score(size_t group) const {
    return by_max ? std::max(keys[2 * group], keys[2 * group + 1])
                  : keys[2 * group] + keys[2 * group + 1];
  }

  bool must_precede(size_t a, size_t b) const {
    return keys[a] > keys[b] || (lowest_index && keys[a] == keys[b] && a < b);
  }

  bool is_legal_with(unsigned groups, const Combination& ids) const {
    const auto takes_part = [&](size_t expert) { return (groups >> expert / 2 & 1U) != 0; };
    for (size_t e = 0; e < kExperts; ++e) {
      for (size_t other = 0; other < kExperts; ++other) {
        if (takes_part(e) && !takes_part(other) && group_score(other / 2) > group_score(e / 2)) {
          return false;
        }
      }
      const bool left_out = takes_part(e) && e != ids[0] && e != ids[1];
      if (left_out && (must_precede(e, ids[0]) || must_precede(e, ids[1]))) return false;
    }
    return ids[0] != ids[1] && takes_part(ids[0]) && takes_part(ids[1]) &&
           !(sorted && must_precede(ids[1], ids[0]));
  }

  bool is_legal(const Combination& ids) const {
    for (unsigned groups = 0; groups < 1U << kGroups; ++groups) {
      if (std::popcount(groups) == top_groups && is_legal_with(groups, ids)) return true;
    }
    return false;
  }

  bool passes(const Combination& ids) const {
    CaseData data;
    data.attributes = {{"k", 2},
                       {"scoring", "identity"},
                       {"groups", 4},
                       {"top_groups", top_groups},
                       {"sorted", sorted},
                       {"group_score", by_max ? "max" : "top2_sum"},
                       {"ties", lowest_index ? "lowest_index" : "any"}};
    data.ranks.push_back(
        {{{"logits", Tensor::of(DType::kF32, {1, kExperts}, keys)}},
         {{"ids", Tensor::of(DType::kU8, {1, 2}, {ids.begin(), ids.end()})},
          {"weights", Tensor::of(DType::kF32, {1, 2}, {keys[ids[0]], keys[ids[1]]})}}});
    validate_inputs(catalog().operation("topk_select"), data);
    Verdict verdict;
    judge(data, verdict);
    return verdict.passed();
  }
};

TEST(TopkCheck, AcceptsExactlyTheLegalIds) {
  for (int trial = 0; trial < 640; ++trial) {
    RandomStream random(trial);
    TinyRow row{{}, 1 + trial % 4, (trial & 4) != 0, (trial & 8) != 0, (trial & 16) != 0};
    for (int e = 0; e < 8; ++e) row.keys.push_back(static_cast<double>(random.below(e, 4) - 2));
    for (const Combination& ids : cover_product({8, 8})) {
      ASSERT_EQ(row.passes(ids), row.is_legal(ids))
          << "trial " << trial << testing::PrintToString(ids);
    }
  }
}

}  // namespace
}  // namespace moe::topk_select

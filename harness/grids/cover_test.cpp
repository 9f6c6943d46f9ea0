#include "harness/grids/cover.hpp"

#include <gtest/gtest.h>

#include <array>
#include <set>

namespace moe {
namespace {

std::set<std::array<size_t, 4>> pairs_in(const std::vector<Combination>& rows) {
  std::set<std::array<size_t, 4>> pairs;
  for (const Combination& row : rows) {
    for (size_t a = 0; a < row.size(); ++a) {
      for (size_t b = 0; b < a; ++b) pairs.insert({a, row[a], b, row[b]});
    }
  }
  return pairs;
}

TEST(Cover, PairsMeetEveryLegalPairInFewRows) {
  const std::vector<size_t> sizes{5, 2, 4, 3, 1, 3};
  const auto is_legal = [](const Combination& row) { return row[0] >= row[2]; };
  std::vector<Combination> all = cover_product(sizes);
  ASSERT_EQ(all.size(), 360U);
  std::erase_if(all, std::not_fn(is_legal));

  const std::vector<Combination> rows = cover_pairs(sizes, RandomStream(1), is_legal);
  EXPECT_EQ(pairs_in(rows), pairs_in(all));
  EXPECT_LT(rows.size(), all.size() / 6);
}

TEST(Cover, AnImpossiblePairIsNotTriedTwiceInOneForm) {
  int trials = 0;
  const auto never = [&](const Combination&) { return ++trials < 0; };
  EXPECT_TRUE(cover_pairs({10, 10}, RandomStream(1), never).empty());
  EXPECT_EQ(trials, 100);
}

}  // namespace
}  // namespace moe

#include "reference/dispatch.hpp"

#include <gtest/gtest.h>

namespace moe::reference {
namespace {

std::vector<int64_t> listed(const Indices& values) { return {values.begin(), values.end()}; }

TEST(Dispatch, PermutationPadsEachExpert) {
  const Permutation permutation(Indices{{2, 0, 2, 3, 0, 2, -1}}, 4, 2);
  EXPECT_EQ(listed(permutation.offsets), (std::vector<int64_t>{0, 2, 2, 6, 8}));
  EXPECT_EQ(listed(permutation.route_of_row), (std::vector<int64_t>{1, 4, 0, 2, 5, -1, 3, -1}));
}

TEST(Dispatch, TheTwoLayoutsOrderRowsDifferently) {
  const Counts counts{{1, 2, 0, 2}, {2, 1, 3, 1}};
  const auto received = [&](ExchangeLayout layout) {
    std::string rows;
    for (const Segment& segment : segments(counts, layout)) {
      for (int64_t i = 0; i < segment.rows; ++i) {
        rows += (segment.source == 0 ? " a" : " b") + std::to_string(segment.first_in_x + i);
      }
    }
    return rows;
  };
  EXPECT_EQ(received(ExchangeLayout::kExpertMajor), " a0 b0 b1 a1 a2 b2 b3 b4 b5 a3 a4 b6");
  EXPECT_EQ(received(ExchangeLayout::kRankMajor), " a0 a1 a2 b0 b1 b2 a3 a4 b3 b4 b5 b6");
  EXPECT_EQ(listed(global_count(counts, 1)), (std::vector<int64_t>{0, 2, 3, 1}));
}

}  // namespace
}  // namespace moe::reference

#include "reference/exchange/exchange.hpp"

#include <gtest/gtest.h>

namespace moe::reference {
namespace {

TEST(Exchange, TheTwoLayoutsOrderRowsDifferently) {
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
  EXPECT_TRUE((global_count(counts, 1) == Indices{{0, 2, 3, 1}}).all());
}

}  // namespace
}  // namespace moe::reference

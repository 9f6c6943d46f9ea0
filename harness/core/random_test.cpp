#include "harness/core/random.hpp"

#include <gtest/gtest.h>

namespace moe {
namespace {

TEST(Random, MatchesPhiloxKnownAnswerForZeroKeyAndCounter) {
  RandomStream stream(0);
  EXPECT_EQ(stream.bits(0), 0x6627e8d5U);
  EXPECT_EQ(stream.bits(3), 0x9b00dbd8U);
}

TEST(Random, DoesNotDependOnTheOrderOfReading) {
  RandomStream forward(7);
  RandomStream backward(7);
  std::array<uint32_t, 50> seen{};
  for (int i = 0; i < 50; ++i) seen[i] = forward.bits(i);
  for (int i = 50; i-- > 0;) EXPECT_EQ(backward.bits(i), seen[i]);
  EXPECT_NE(forward.fork("a").bits(0), forward.fork("b").bits(0));
}

}  // namespace
}  // namespace moe

#include "harness/core/statistics.hpp"

#include <gtest/gtest.h>

namespace moe {
namespace {

// Sorted: 1 2 3 4 6 7 9 100. The expected values agree with NumPy's and SciPy's.
const std::vector<double> kWithAnOutlier{7, 1, 3, 100, 4, 9, 2, 6};

TEST(Statistics, QuantilesInterpolate) {
  EXPECT_EQ(quantile(kWithAnOutlier, 0), 1);
  EXPECT_NEAR(quantile(kWithAnOutlier, 0.05), 1.35, 1e-12);
  EXPECT_NEAR(quantile(kWithAnOutlier, 0.95), 68.15, 1e-12);
  EXPECT_EQ(quantile(kWithAnOutlier, 1), 100);
  EXPECT_EQ(median(kWithAnOutlier), 5);
  EXPECT_EQ(median({9, 1, 2}), 2);
}

TEST(Statistics, MeanAndSumOfSquares) {
  EXPECT_EQ(mean(kWithAnOutlier), 16.5);
  EXPECT_EQ(sum_of_squares(kWithAnOutlier), 8018);
  EXPECT_EQ(sum_of_squares({1e9 + 1, 1e9 + 2, 1e9 + 3}), 2);
}

TEST(Statistics, TheInterquartileMeanDropsAQuarterAtEachEndRoundedDown) {
  EXPECT_EQ(interquartile_mean(kWithAnOutlier), 5);
  EXPECT_EQ(interquartile_mean({50, 1, 2, 3, 10}), 5);
  EXPECT_EQ(interquartile_mean({1, 2, 9}), 4);
}

TEST(Statistics, TheScaledMadIgnoresAnOutlier) {
  EXPECT_NEAR(scaled_mad(kWithAnOutlier), 3.7065, 1e-4);
  EXPECT_NEAR(scaled_mad({7, 1, 3, 1e30, 4, 9, 2, 6}), 3.7065, 1e-4);
}

TEST(Statistics, OneValueIsEnough) {
  EXPECT_EQ(quantile({3}, 0.95), 3);
  EXPECT_EQ(interquartile_mean({3}), 3);
  EXPECT_EQ(scaled_mad({3}), 0);
}

}  // namespace
}  // namespace moe

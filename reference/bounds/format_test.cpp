#include <gtest/gtest.h>

#include "reference/bounds/rounding.hpp"

namespace moe::reference {
namespace {

TEST(Format, IsOnlyOfFloats) {
  EXPECT_THROW(Format{DType::kBool}, std::invalid_argument);
  EXPECT_THROW(Format{DType::kC64}, std::invalid_argument);
}

TEST(Format, HasTheErrorsThatTheManualGives) {
  const auto errors = [](DType dtype) {
    return std::pair(Format(dtype).unit, Format(dtype).underflow);
  };
  EXPECT_EQ(errors(DType::kF32), std::pair(0x1p-24, 0x1p-126));
  EXPECT_EQ(errors(DType::kTF32), std::pair(0x1p-10, 0x1p-126));
  EXPECT_EQ(errors(DType::kF16), std::pair(0x1p-11, 0x1p-24));
  EXPECT_EQ(errors(DType::kBF16), std::pair(0x1p-8, 0x1p-126));
  EXPECT_EQ(errors(DType::kF8E4M3), std::pair(0x1p-4, 0x1p-9));
  EXPECT_EQ(errors(DType::kF8E5M2), std::pair(0x1p-3, 0x1p-16));
  EXPECT_EQ(errors(DType::kF4E2M1), std::pair(0.25, 0.5));
}

TEST(Format, EveryFloatBoundsItsOwnRounding) {
  for (const NumberFormat& row : kNumberFormats) {
    if (row.digits == 0) continue;
    const Format format(row.dtype);
    EXPECT_TRUE(format.holds(format.largest) && format.holds(format.least_normal)) << row.name;
    EXPECT_EQ(format.holds(kInfinity), row.has_infinity) << row.name;
    EXPECT_EQ(format.holds(std::nan("")), row.has_nan) << row.name;
    for (const double size : {row.least_normal, 1.0, row.largest / 4}) {
      for (int step = 1; step < 200; ++step) {
        const double value = size * (step / 37.0);
        EXPECT_TRUE(rounded(Bounded::exactly(value), format).admits(format.nearest(value)))
            << row.name << " " << value;
      }
    }
  }
}

TEST(Format, E2M1RoundsToItsEightMagnitudesWithTiesToEven) {
  const Format e2m1(DType::kF4E2M1);
  const Row values{{0.25, 0.3, 0.75, 1.25, 1.4, 1.75, 2.5, 2.6, 3.5, 5, 5.1, 7, -1e9}};
  const Row wanted{{0, 0.5, 1, 1, 1.5, 2, 2, 3, 4, 4, 6, 6, -6}};
  for (Eigen::Index i = 0; i < values.size(); ++i) EXPECT_EQ(e2m1.nearest(values[i]), wanted[i]);
}

TEST(Format, OverflowIsInfiniteOnlyWhereThereIsAnInfinity) {
  const Format e5m2(DType::kF8E5M2);
  EXPECT_EQ(e5m2.nearest(61439), 57344);
  EXPECT_EQ(e5m2.nearest(61440), kInfinity);
  EXPECT_TRUE(rounded(Bounded::exactly(-7e4), e5m2).admits(-kInfinity));

  const Format e4m3(DType::kF8E4M3);
  EXPECT_EQ(e4m3.nearest(431), 416);
  EXPECT_EQ(e4m3.nearest(1e4), 448);
  EXPECT_TRUE(stored(Bounded::exactly(1e4), e4m3).admits(448));
  EXPECT_FALSE(stored(Bounded::exactly(1e4), e4m3).admits(416));
  EXPECT_FALSE(stored(Bounded::exactly(1e4), e4m3).admits(kInfinity));
  EXPECT_TRUE(rounded(Bounded::exactly(-1e4), e4m3).admits(-448));
}

TEST(Format, E8M0HoldsOnlyPowersOfTwo) {
  const Format e8m0(DType::kF8E8M0);
  EXPECT_EQ(e8m0.nearest(5), 4);
  EXPECT_EQ(e8m0.nearest(0), 0x1p-127);
  EXPECT_FALSE(e8m0.holds(0) || e8m0.holds(-2) || e8m0.holds(3));
}

TEST(Format, AnOutputGetsOneUlp) {
  EXPECT_EQ(stored(Bounded::exactly(1.5), Format(DType::kBF16)).hi, 1.5 + 0x1p-7);
  EXPECT_EQ(stored(Bounded::exactly(0), Format(DType::kF16)).hi, 0x1p-24);
  EXPECT_TRUE(stored(Bounded::exactly(7e4), Format(DType::kF16)).admits(kInfinity));
  EXPECT_FALSE(Bounded::around(0, kInfinity).admits(std::nan("")));
}

}  // namespace
}  // namespace moe::reference

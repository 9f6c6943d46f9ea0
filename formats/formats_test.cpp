#include "formats/formats.hpp"

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

namespace moe {
namespace {

TEST(Formats, AgreeWithTheCompilersFloats) {
  EXPECT_EQ(info(DType::kF64).digits, DBL_MANT_DIG);
  EXPECT_EQ(info(DType::kF64).least_normal, DBL_MIN);
  EXPECT_EQ(info(DType::kF64).largest, DBL_MAX);
  EXPECT_EQ(info(DType::kF32).digits, FLT_MANT_DIG);
  EXPECT_EQ(info(DType::kF32).least_normal, FLT_MIN);
  EXPECT_EQ(info(DType::kF32).largest, FLT_MAX);
}

// IEEE 754 fixes the range of a format by its widths alone.
TEST(Formats, ThoseWithInfinityHaveTheRangeOfIeee754) {
  int checked = 0;
  for (const NumberFormat& format : kNumberFormats) {
    if (!format.has_infinity) continue;
    const int bias = (1 << (format.bits - format.digits - 1)) - 1;
    EXPECT_EQ(format.least_normal, std::ldexp(1, 1 - bias)) << format.name;
    EXPECT_EQ(format.largest, std::ldexp(2 - std::ldexp(1, 1 - format.digits), bias))
        << format.name;
    ++checked;
  }
  EXPECT_EQ(checked, 6);
}

TEST(Formats, E2m1HasTheEightSizesOfTheMxSpecification) {
  const NumberFormat& format = info(DType::kF4E2M1);
  std::vector<double> sizes{0};
  while (sizes.back() < format.largest) {
    const int exponent = std::ilogb(std::max(sizes.back(), format.least_normal));
    sizes.push_back(sizes.back() + std::ldexp(1, exponent + 1 - format.digits));
  }
  EXPECT_EQ(sizes, (std::vector<double>{0, 0.5, 1, 1.5, 2, 3, 4, 6}));
  EXPECT_FALSE(format.has_nan || format.has_infinity);
}

TEST(Formats, ThoseOfTensorsAreFoundByEitherNameAndByCode) {
  for (const NumberFormat& format : kNumberFormats) {
    const auto wanted = format.file_name.empty() ? std::nullopt : std::optional(format.dtype);
    EXPECT_EQ(find_dtype(format.name), wanted) << format.name;
    EXPECT_EQ(find_dtype(format.file_name), wanted) << format.name;
    EXPECT_EQ(from_plugin(to_plugin(format.dtype)), wanted) << format.name;
  }
}

TEST(Formats, AnUnknownOneIsNeverTakenForAnother) {
  EXPECT_EQ(find_dtype("f8"), std::nullopt);
  EXPECT_EQ(from_plugin({MOE_FLOAT, 8, 1}), std::nullopt);
  EXPECT_EQ(from_plugin({MOE_FLOAT, 32, 4}), std::nullopt);
  EXPECT_EQ(from_plugin({8, 8, 1}), std::nullopt);  // DLPack's e4m3 with infinities
  EXPECT_THROW(info(static_cast<DType>(kNumberFormats.size())), std::out_of_range);
}

}  // namespace
}  // namespace moe

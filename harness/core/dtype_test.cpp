#include "harness/core/dtype.hpp"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "harness/core/errors.hpp"

namespace moe {
namespace {

double decoded(DType dtype, unsigned code) {
  const auto byte = static_cast<std::byte>(code);
  double value = 0;
  decode(dtype, &byte, {&value, 1});
  return value;
}

unsigned encoded(DType dtype, double value) {
  std::byte byte{};
  encode(dtype, {&value, 1}, &byte);
  return std::to_integer<unsigned>(byte);
}

// The signed 8-bit floats, as their specifications state them. Nothing here reads the table.
struct Float8Layout {
  DType dtype;
  int fraction_bits;
  int bias;
  unsigned largest_code;
  bool fnuz;

  double value(unsigned code) const {
    const double sign = code >= 0x80 ? -1 : 1;
    const unsigned rest = code & 0x7FU;
    if (fnuz && code == 0x80) return NAN;
    if (dtype == DType::kF8E5M2 && rest == 0x7C) return sign * INFINITY;
    if (rest > largest_code) return NAN;
    const auto exponent = static_cast<int>(rest >> fraction_bits);
    const double fraction = std::ldexp(rest, -fraction_bits) - exponent;
    return sign * (exponent == 0 ? std::ldexp(fraction, 1 - bias)
                                 : std::ldexp(1 + fraction, exponent - bias));
  }
};

constexpr std::array<Float8Layout, 4> kFloat8Layouts{{{DType::kF8E4M3, 3, 7, 0x7E, false},
                                                      {DType::kF8E5M2, 2, 15, 0x7B, false},
                                                      {DType::kF8E4M3FNUZ, 3, 8, 0x7F, true},
                                                      {DType::kF8E5M2FNUZ, 2, 16, 0x7F, true}}};

// Tells -0 from 0, and takes all NaNs as one.
bool is_same_float(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
}

TEST(Float8, EveryCodeHasItsValueAndComesBackFromIt) {
  for (const Float8Layout& layout : kFloat8Layouts) {
    for (unsigned code = 0; code < 256; ++code) {
      SCOPED_TRACE(fmt::format("{} {:#x}", info(layout.dtype).name, code));
      const double wanted = layout.value(code);
      EXPECT_PRED2(is_same_float, decoded(layout.dtype, code), wanted);
      EXPECT_PRED2(is_same_float, layout.value(encoded(layout.dtype, wanted)), wanted);
    }
  }
}

TEST(Float8, E5m2IsTheUpperByteOfAHalf) {
  for (unsigned code = 0; code < 256; ++code) {
    const auto half = std::bit_cast<_Float16>(static_cast<uint16_t>(code << 8U));
    EXPECT_PRED2(is_same_float, decoded(DType::kF8E5M2, code), static_cast<double>(half));
  }
}

TEST(Float8, E8m0IsAPowerOfTwo) {
  for (int code = 0; code < 255; ++code) {
    const double power = std::ldexp(1, code - 127);
    EXPECT_EQ(decoded(DType::kF8E8M0, code), power);
    EXPECT_EQ(encoded(DType::kF8E8M0, power), code);
    EXPECT_EQ(encoded(DType::kF8E8M0, 1.49 * power), code);
    EXPECT_EQ(encoded(DType::kF8E8M0, 1.5 * power), code + 1);
  }
  EXPECT_TRUE(std::isnan(decoded(DType::kF8E8M0, 255)));
  EXPECT_EQ(encoded(DType::kF8E8M0, 1e-300), 0);
  for (const double value : {0.0, -1.0, 1e300}) EXPECT_EQ(encoded(DType::kF8E8M0, value), 255);
}

TEST(Float8, RoundsToNearestWithTiesToEven) {
  for (const Float8Layout& layout : kFloat8Layouts) {
    for (unsigned code = 0; code < layout.largest_code; ++code) {
      SCOPED_TRACE(fmt::format("{} {:#x}", info(layout.dtype).name, code));
      const double tie = (layout.value(code) + layout.value(code + 1)) / 2;
      EXPECT_EQ(encoded(layout.dtype, std::nextafter(tie, 0)), code);
      EXPECT_EQ(encoded(layout.dtype, tie), code + code % 2);
      EXPECT_EQ(encoded(layout.dtype, std::nextafter(tie, 1e9)), code + 1);
    }
  }
}

TEST(Float8, OverflowsToInfinityOrNan) {
  const auto rounded = [](DType dtype, double x) { return decoded(dtype, encoded(dtype, x)); };
  EXPECT_EQ(rounded(DType::kF8E4M3, -464), -448);
  EXPECT_EQ(rounded(DType::kF8E4M3FNUZ, 247), 240);
  EXPECT_EQ(rounded(DType::kF8E5M2, 61439), 57344);
  EXPECT_EQ(rounded(DType::kF8E5M2, 61440), INFINITY);
  EXPECT_EQ(rounded(DType::kF8E5M2, -1e300), -INFINITY);
  EXPECT_TRUE(std::isnan(rounded(DType::kF8E4M3, 465)));
  EXPECT_TRUE(std::isnan(rounded(DType::kF8E4M3, -INFINITY)));
  EXPECT_TRUE(std::isnan(rounded(DType::kF8E4M3FNUZ, 248)));
  EXPECT_TRUE(std::isnan(rounded(DType::kF8E5M2FNUZ, 61440)));
}

TEST(Float8, ANegativeZeroIsNotTheNanOfFnuz) {
  EXPECT_EQ(encoded(DType::kF8E4M3FNUZ, -0.0), 0);
  EXPECT_EQ(encoded(DType::kF8E5M2FNUZ, -1e-30), 0);
}

TEST(DTypes, PoisonIsANanOrAnIntegerThatIsNoId) {
  for (const NumberFormat& format : kNumberFormats) {
    if (format.file_name.empty() || format.dtype == DType::kC64) continue;
    const std::vector<std::byte> poison(size_of(format.dtype), std::byte{format.poison});
    double value = 0;
    decode(format.dtype, poison.data(), {&value, 1});
    EXPECT_EQ(std::isnan(value), format.has_nan) << format.name;
    EXPECT_FALSE(value == -1 || value == 0) << format.name;
  }
}

TEST(DTypes, ValuesComeBackFromEveryRealFormat) {
  for (const NumberFormat& format : kNumberFormats) {
    if (format.file_name.empty() || format.dtype == DType::kC64) continue;
    std::vector<double> values{1, 2, 64};
    if (format.digits > 0) values.insert(values.end(), {format.least_normal, format.largest});
    std::vector<std::byte> bytes(values.size() * size_of(format.dtype));
    encode(format.dtype, values, bytes.data());
    std::vector<double> back(values.size());
    decode(format.dtype, bytes.data(), back);
    EXPECT_EQ(back, values) << format.name;
  }
}

TEST(DTypes, EachClassHasItsMembers) {
  const auto members = [](DTypeClass wanted) {
    std::string names;
    for (const NumberFormat& format : kNumberFormats) {
      if (belongs(format.dtype, wanted)) names += fmt::format("{} ", format.name);
    }
    return names;
  };
  EXPECT_EQ(members(DTypeClass::kFloat), "f64 f32 f16 bf16 ");
  EXPECT_EQ(members(DTypeClass::kInteger), "i64 i32 i16 i8 u64 u32 u16 u8 ");
  EXPECT_EQ(members(DTypeClass::kFlag), "i64 i32 i16 i8 u64 u32 u16 u8 bool ");
}

TEST(DTypes, ThoseThatCannotBeReadAreRefused) {
  for (const char* name : {"", "f8", "tf32", "f4e2m1"}) EXPECT_THROW(parse_dtype(name), InputError);
  for (const DType dtype : {DType::kC64, DType::kTF32, DType::kF4E2M1}) {
    EXPECT_THROW(decoded(dtype, 0), InputError);
    EXPECT_THROW(encoded(dtype, 0), InputError);
  }
}

}  // namespace
}  // namespace moe

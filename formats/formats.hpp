// Every number format that the project knows. The harness, the bounds and the kernels all read
// this table, and nothing else says how wide a format is or what it can hold.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "moe_conform/plugin.h"

namespace moe {

// Workers send these as numbers, so a new one goes at the end.
enum class DType : uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kF8E4M3,
  kF8E5M2,
  kI64,
  kI32,
  kI16,
  kI8,
  kU64,
  kU32,
  kU16,
  kU8,
  kBool,
  kF8E4M3FNUZ,
  kF8E5M2FNUZ,
  kF8E8M0,
  kC64,
  kTF32,
  kF4E2M1,
  kLast = kF4E2M1
};

struct NumberFormat {
  DType dtype;
  std::string_view name;       // in case names, attributes and messages
  std::string_view file_name;  // in safetensors; empty if no tensor has the format
  uint8_t code;                // in DLPack
  uint8_t bits;
  // The byte that fills an output before a call, to show what was not written. It makes a NaN, if
  // the format has one. Integers avoid all ones, which is the legal id -1.
  uint8_t poison;

  // Of floats only. FNUZ formats have their NaN in place of -0. e8m0 has no sign and no zero.
  int digits = 0;  // of the significand, with the hidden bit
  double least_normal = 0;
  double largest = 0;
  bool has_infinity = false;
  bool has_nan = false;
};

// clang-format off
inline constexpr auto kNumberFormats = std::to_array<NumberFormat>({
//   dtype               name          file name      DLPack code          bits poison digits, least normal, largest  infinity, NaN
    {DType::kF64,        "f64",        "F64",         MOE_FLOAT,           64, 0xFF, 53, 0x1p-1022, std::numeric_limits<double>::max(), true, true},
    {DType::kF32,        "f32",        "F32",         MOE_FLOAT,           32, 0xFF, 24, 0x1p-126, 0x1.fffffep127, true, true},
    {DType::kF16,        "f16",        "F16",         MOE_FLOAT,           16, 0xFF, 11, 0x1p-14,  65504,          true, true},
    {DType::kBF16,       "bf16",       "BF16",        MOE_BFLOAT,          16, 0xFF, 8,  0x1p-126, 0x1.fep127,     true, true},
    {DType::kF8E4M3,     "f8e4m3",     "F8_E4M3",     MOE_FLOAT8_E4M3FN,   8,  0xFF, 4,  0x1p-6,   448,            false, true},
    {DType::kF8E5M2,     "f8e5m2",     "F8_E5M2",     MOE_FLOAT8_E5M2,     8,  0xFF, 3,  0x1p-14,  57344,          true, true},
    {DType::kI64,        "i64",        "I64",         MOE_INT,             64, 0xA5},
    {DType::kI32,        "i32",        "I32",         MOE_INT,             32, 0xA5},
    {DType::kI16,        "i16",        "I16",         MOE_INT,             16, 0xA5},
    {DType::kI8,         "i8",         "I8",          MOE_INT,             8,  0xA5},
    {DType::kU64,        "u64",        "U64",         MOE_UINT,            64, 0xA5},
    {DType::kU32,        "u32",        "U32",         MOE_UINT,            32, 0xA5},
    {DType::kU16,        "u16",        "U16",         MOE_UINT,            16, 0xA5},
    {DType::kU8,         "u8",         "U8",          MOE_UINT,            8,  0xA5},
    {DType::kBool,       "bool",       "BOOL",        MOE_BOOL,            8,  0xA5},
    {DType::kF8E4M3FNUZ, "f8e4m3fnuz", "F8_E4M3FNUZ", MOE_FLOAT8_E4M3FNUZ, 8,  0x80, 4,  0x1p-7,   240,            false, true},
    {DType::kF8E5M2FNUZ, "f8e5m2fnuz", "F8_E5M2FNUZ", MOE_FLOAT8_E5M2FNUZ, 8,  0x80, 3,  0x1p-15,  57344,          false, true},
    {DType::kF8E8M0,     "f8e8m0",     "F8_E8M0",     MOE_FLOAT8_E8M0FNU,  8,  0xFF, 1,  0x1p-127, 0x1p127,        false, true},
    {DType::kC64,        "c64",        "C64",         MOE_COMPLEX,         64, 0xFF},
    {DType::kTF32,       "tf32",       "",            MOE_FLOAT,           19, 0xFF, 11, 0x1p-126, 0x1.ffcp127,    true, true},
    {DType::kF4E2M1,     "f4e2m1",     "",            MOE_FLOAT4_E2M1FN,   4,  0xFF, 2,  1,        6,              false, false},
});
// clang-format on

static_assert(
    [] {
      for (size_t row = 0; row < kNumberFormats.size(); ++row) {
        if (kNumberFormats[row].dtype != static_cast<DType>(row)) return false;
      }
      return kNumberFormats.size() == static_cast<size_t>(DType::kLast) + 1;
    }(),
    "kNumberFormats needs a row for each DType, in the same order");

constexpr const NumberFormat& info(DType dtype) {
  return kNumberFormats.at(static_cast<size_t>(dtype));
}

constexpr moe_dtype to_plugin(DType dtype) { return {info(dtype).code, info(dtype).bits, 1}; }

// These two find only formats that a tensor can have.
constexpr std::optional<DType> from_plugin(moe_dtype dtype) {
  for (const NumberFormat& format : kNumberFormats) {
    const bool same = dtype.code == format.code && dtype.bits == format.bits && dtype.lanes == 1;
    if (same && !format.file_name.empty()) return format.dtype;
  }
  return std::nullopt;
}

constexpr std::optional<DType> find_dtype(std::string_view name) {
  for (const NumberFormat& format : kNumberFormats) {
    const bool same = name == format.name || name == format.file_name;
    if (same && !format.file_name.empty()) return format.dtype;
  }
  return std::nullopt;
}

}  // namespace moe

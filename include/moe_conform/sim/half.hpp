// CUDA's 16-bit floats, for a host compiler.
#pragma once

#include <cstdint>

#include "moe_conform/sim/math.hpp"

namespace moe::sim {

struct HalfFormat {
  static uint16_t round(float value) {
    return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  }

  static float widen(uint16_t bits) {
    const unsigned sign = (bits & 0x8000U) << 16U;
    const unsigned rest = (bits & 0x7FFFU) << 13U;
    if (rest >= 0x7C00U << 13U) return __uint_as_float(sign | 0x7F800000U | rest);
    return __uint_as_float(sign | rest) * 0x1p112F;
  }
};

struct BfloatFormat {
  static uint16_t round(float value) {
    const unsigned bits = __float_as_uint(value);
    return std::isnan(value) ? 0x7FFFU : (bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U;
  }

  static float widen(uint16_t bits) { return __uint_as_float(unsigned{bits} << 16U); }
};

// It converts implicitly, as CUDA's do. Its own operators round each result, which floats' would
// not.
template <class Format>
class Float16 {
 public:
  Float16() = default;
  Float16(float value) : bits_(Format::round(value)) {}
  operator float() const { return Format::widen(bits_); }

  Float16 operator-() const { return -float{*this}; }
  friend Float16 operator+(Float16 a, Float16 b) { return float{a} + float{b}; }
  friend Float16 operator-(Float16 a, Float16 b) { return float{a} - float{b}; }
  friend Float16 operator*(Float16 a, Float16 b) { return float{a} * float{b}; }
  friend Float16 operator/(Float16 a, Float16 b) { return float{a} / float{b}; }
  Float16& operator+=(Float16 other) { return *this = *this + other; }
  Float16& operator-=(Float16 other) { return *this = *this - other; }
  Float16& operator*=(Float16 other) { return *this = *this * other; }
  Float16& operator/=(Float16 other) { return *this = *this / other; }

 private:
  uint16_t bits_;
};

}  // namespace moe::sim

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are CUDA's.
using __half = moe::sim::Float16<moe::sim::HalfFormat>;
using half = __half;
using __nv_bfloat16 = moe::sim::Float16<moe::sim::BfloatFormat>;
using nv_bfloat16 = __nv_bfloat16;

inline float __half2float(__half value) { return value; }
inline __half __float2half(float value) { return value; }
inline __half __float2half_rn(float value) { return value; }
inline float __bfloat162float(__nv_bfloat16 value) { return value; }
inline __nv_bfloat16 __float2bfloat16(float value) { return value; }
inline __nv_bfloat16 __float2bfloat16_rn(float value) { return value; }
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

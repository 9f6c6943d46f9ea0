// CUDA's device-side arithmetic, for a host compiler.
#pragma once

// Unlike <cmath>, these make the float overloads global, as they are in CUDA. Without them,
// abs(-0.5f) is 0 and exp(100.f) is finite.
#include <math.h>    // NOLINT(modernize-deprecated-headers)
#include <stdlib.h>  // NOLINT(modernize-deprecated-headers)

#include <algorithm>
#include <bit>
#include <concepts>
#include <numbers>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are CUDA's.

// Unlike std::max and std::min, these mix types, and prefer a number to NaN.
inline float max(float a, float b) { return std::fmax(a, b); }
inline float min(float a, float b) { return std::fmin(a, b); }
inline double max(double a, double b) { return std::fmax(a, b); }
inline double min(double a, double b) { return std::fmin(a, b); }
inline double max(float a, double b) { return std::fmax(a, b); }
inline double min(float a, double b) { return std::fmin(a, b); }
inline double max(double a, float b) { return std::fmax(a, b); }
inline double min(double a, float b) { return std::fmin(a, b); }

template <std::integral A, std::integral B>
auto max(A a, B b) {
  return std::max<decltype(a + b)>(a, b);
}

template <std::integral A, std::integral B>
auto min(A a, B b) {
  return std::min<decltype(a + b)>(a, b);
}

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(unsigned long long bits) { return std::popcount(bits); }
inline int __ffs(unsigned bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }

inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return std::fma(x, y, z); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float x, float y) { return std::fabs(y) > 0x1p126F ? x * 0 : x * (1 / y); }

// glibc owns the names of these three. As on a GPU, the first two go by way of base 2.
inline float moe_sim_expf(float x) { return std::exp2(x * std::numbers::log2e_v<float>); }
inline float moe_sim_logf(float x) { return std::log2(x) * std::numbers::ln2_v<float>; }
inline float moe_sim_rsqrtf(float x) { return 1 / std::sqrt(x); }
#define __expf moe_sim_expf
#define __logf moe_sim_logf
#define rsqrtf moe_sim_rsqrtf
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

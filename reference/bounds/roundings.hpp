// The errors of single operations, from which all bounds are built.
#pragma once

#include <cmath>

namespace moe::reference {

inline constexpr double kUnit = 0x1p-24;  // of f32

// CUDA's __expf is within 2 + 1.173 |x| ulp, its fast division and tanhf within 2, and __logf
// within 2^-21.41 or 3 ulp. An ulp is at most two units.
inline constexpr double kExpError = 4 * kUnit;
inline constexpr double kExpErrorPerArgument = 2.35 * kUnit;
inline constexpr double kDivisionError = 4 * kUnit;
inline constexpr double kTanhError = 4 * kUnit;
inline constexpr double kLogError = 6 * kUnit;

// Partial sums rounded to a 16-bit format: any order of 17 terms, or a tree of 65,536.
inline constexpr double kMostLowPrecisionAdditions = 16;

// (1 + unit)^count - 1
inline double compounded(double count, double unit) { return std::expm1(count * std::log1p(unit)); }

}  // namespace moe::reference

// The errors of single operations, from which all bounds are built.
#pragma once

#include "reference/bounds/bounded.hpp"
#include "reference/bounds/format.hpp"

namespace moe::reference {

// CUDA's __expf is within 2 + 1.173 |x| ulp, its fast division and tanhf within 2, and __logf
// within 2^-21.41 or 3 ulp. An ulp is at most two units.
inline constexpr double kExpError = 4 * kUnit;
inline constexpr double kExpErrorPerArgument = 2.35 * kUnit;
inline constexpr double kDivisionError = 4 * kUnit;
inline constexpr double kTanhError = 4 * kUnit;
inline constexpr double kLogError = 6 * kUnit;

// The relative error of `count` roundings: (1 + unit)^count - 1.
inline double compounded(double count, double unit) {
  return unit == 0 ? 0 : std::expm1(count * std::log1p(unit));
}

// In a narrow format, the reciprocal and the product are each rounded.
inline double division_error(const Format& compute) {
  return kDivisionError + 2 * compute.narrow_unit;
}

// What converting an input to the format may change. Its range is left to the caller.
inline double operand_error(double value, const Format& format) {
  const double size = std::fabs(value);
  const double of_underflow = size < format.underflow ? size : format.underflow;
  const double of_rounding = format.has_digits_for(value) ? 0 : format.unit * size;
  return size < format.least_normal ? of_underflow : of_rounding;
}

// An input, as it enters arithmetic in the format. One that the format holds has no error.
inline Bounded operand(double value, const Format& format) {
  return Bounded::around(value, operand_error(value, format));
}
BoundedRow operand(Row values, const Format& format);
BoundedMatrix operand(Matrix values, const Format& format);

// A value that is either kept as it is, or rounded to its nearest in the format.
inline Bounded exact_or_nearest(double value, const Format& format) {
  return hull(Bounded::exactly(value), Bounded::exactly(format.nearest(value)));
}

// Lets what is past the format's range become infinite, or saturate if it has no infinity.
inline Bounded overflowing(const Bounded& x, const Format& format) {
  const double largest = format.largest;
  if (!format.has_infinity) return {x.exact, std::min(x.lo, largest), std::max(x.hi, -largest)};
  return {x.exact, x.lo < -largest ? -kInfinity : x.lo, x.hi > largest ? kInfinity : x.hi};
}

// A computed value, after up to `count` roundings to the format.
template <class Storage>
inline BoundedOf<Storage> rounded(BoundedOf<Storage> x, const Format& format, double count = 1) {
  const double first_order = count * format.unit;
  const auto round = [&](const Bounded& a) {
    return overflowing(widened(a, first_order * (1 + first_order), format.underflow), format);
  };
  return elementwise(round, std::move(x));
}

// As an output of the format: one more ulp.
template <class Storage>
inline BoundedOf<Storage> stored(BoundedOf<Storage> x, const Format& format) {
  const auto store = [&](const Bounded& a) {
    return overflowing({a.exact, a.lo - format.ulp(a.lo), a.hi + format.ulp(a.hi)}, format);
  };
  return elementwise(store, std::move(x));
}

}  // namespace moe::reference

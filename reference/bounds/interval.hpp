#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

namespace moe::reference {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// An exact value, and the least and greatest that legal arithmetic can make of it.
struct Bounded {
  double value = 0;
  double lo = 0;
  double hi = 0;

  static Bounded exactly(double exact) { return {exact, exact, exact}; }
  static Bounded around(double exact, double error) {
    return {exact, exact - error, exact + error};
  }

  bool admits(double got) const { return got >= lo && got <= hi; }  // false for NaN
  double magnitude() const { return std::max(std::abs(lo), std::abs(hi)); }

  // The bound on the side where `got` lies.
  double bound_towards(double got) const { return got < value ? value - lo : hi - value; }

  // Infinite ends stay as they are.
  Bounded widened(double relative, double absolute) const {
    const auto slack = [&](double end) {
      return std::isinf(end) ? 0 : relative * std::abs(end) + absolute;
    };
    return {value, lo - slack(lo), hi + slack(hi)};
  }

  Bounded at_least(double floor) const {
    return {std::max(value, floor), std::max(lo, floor), std::max(hi, floor)};
  }

  Bounded operator+(const Bounded& other) const {
    return {value + other.value, lo + other.lo, hi + other.hi};
  }
  Bounded& operator+=(const Bounded& other) { return *this = *this + other; }

  Bounded operator*(double factor) const {
    if (factor == 0) return {value * factor, 0, 0};
    return factor < 0 ? Bounded{value * factor, hi * factor, lo * factor}
                      : Bounded{value * factor, lo * factor, hi * factor};
  }

  Bounded operator*(const Bounded& other) const {
    // An infinite end stands for a large number, so its product with 0 is 0.
    const auto times = [](double a, double b) { return a == 0 || b == 0 ? 0 : a * b; };
    const auto [least, most] = std::minmax(
        {times(lo, other.lo), times(lo, other.hi), times(hi, other.lo), times(hi, other.hi)});
    return {value * other.value, least, most};
  }
  Bounded squared() const {
    const double nearest = std::clamp(0.0, lo, hi);
    return {value * value, nearest * nearest, magnitude() * magnitude()};
  }
};

// How far apart two exact values can be while rounding still reverses their order.
inline double gap_allowed(const Bounded& larger, const Bounded& smaller) {
  return (larger.value - larger.lo) + (smaller.hi - smaller.value);
}

// For each term, the sum of all the others, found without subtracting.
std::vector<Bounded> sums_of_others(const std::vector<Bounded>& terms);

// A floating-point format.
struct Format {
  int digits;   // of the significand, with the hidden bit
  double unit;  // the largest relative error of one rounding
  double least_normal;
  double underflow;  // the largest absolute error of a result below `least_normal`
  double largest;

  // "f64", "f32", "tf32", "f16" or "bf16".
  static Format named(std::string_view name);

  double least_step() const { return std::ldexp(least_normal, 1 - digits); }
  double ulp(double value) const {
    if (!std::isfinite(value)) return 0;
    constexpr uint64_t kExponentBits = uint64_t{0x7FF} << 52U;
    const auto power = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & kExponentBits);
    return std::max(power, least_normal) *
           std::bit_cast<double>(static_cast<uint64_t>(1024 - digits) << 52U);
  }
  double nearest(double value) const;  // ties go to even
  bool has_digits_for(double value) const {
    return (std::bit_cast<uint64_t>(value) & ((uint64_t{1} << (53 - digits)) - 1)) == 0;
  }
  bool holds(double value) const {
    const double size = std::abs(value);
    return size == 0 || (size >= least_normal && size <= largest && has_digits_for(value));
  }
  // From this size on, a value rounds to infinity.
  double overflow() const { return largest + ulp(largest) / 2; }

  // Lets an end past the format's range become infinite.
  Bounded overflowing(const Bounded& x) const {
    return {x.value, x.lo < -largest ? -kInfinity : x.lo, x.hi > largest ? kInfinity : x.hi};
  }

  // As an output of this format: one more ulp.
  Bounded stored(const Bounded& x) const {
    return overflowing({x.value, x.lo - ulp(x.lo), x.hi + ulp(x.hi)});
  }
};

}  // namespace moe::reference

#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "formats/formats.hpp"

namespace moe::reference {

inline constexpr double kUnit = 0x1p-24;  // of f32

// A float's row of the table of formats, and the errors of rounding to it.
struct Format : NumberFormat {
  // Throws for anything but a float.
  constexpr explicit Format(DType type) : NumberFormat(info(type)) {
    if (digits == 0) throw std::invalid_argument(std::string(name) + " is not a float format");
    const double half_epsilon = 1 / static_cast<double>(uint64_t{1} << digits);
    // Tensor cores may truncate an operand to tf32 instead of rounding it.
    unit = type == DType::kTF32 ? 2 * half_epsilon : half_epsilon;
    narrow_unit = unit > kUnit ? unit : 0;
    least_step = least_normal * 2 * half_epsilon;
    // GPUs flush subnormals to zero in the formats that have f32's range, and keep the others'.
    underflow = least_normal <= info(DType::kF32).least_normal ? least_normal : least_step;
  }

  double unit = 0;         // the largest relative error of one rounding
  double narrow_unit = 0;  // the same for a format narrower than f32, else 0
  double least_step = 0;   // between subnormals
  double underflow = 0;    // the largest absolute error of a result below `least_normal`

  double ulp(double value) const {
    if (!std::isfinite(value)) return 0;
    constexpr uint64_t kExponentBits = uint64_t{0x7FF} << 52U;
    const auto power = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & kExponentBits);
    const auto epsilon = std::bit_cast<double>(static_cast<uint64_t>(1024 - digits) << 52U);
    return std::max(power, least_normal) * epsilon;
  }
  bool has_digits_for(double value) const {
    return (std::bit_cast<uint64_t>(value) & ((uint64_t{1} << (53 - digits)) - 1)) == 0;
  }
  // Subnormals do not count, since they may be flushed.
  bool holds(double value) const;
  // Ties go to even. Past the range it is infinite, or saturates in a format with no infinity.
  double nearest(double value) const;
  // From this size on, a value rounds past `largest`.
  double overflow() const { return largest + ulp(largest) / 2; }
};

inline constexpr Format kF32Format(DType::kF32);

}  // namespace moe::reference

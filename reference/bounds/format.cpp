#include "reference/bounds/format.hpp"

namespace moe::reference {

bool Format::holds(double value) const {
  if (std::isnan(value)) return has_nan;
  const bool is_subnormal = std::abs(value) < least_normal && value != 0;
  return !is_subnormal && nearest(value) == value;
}

double Format::nearest(double value) const {
  double result = std::isfinite(value) ? std::nearbyint(value / ulp(value)) * ulp(value) : value;
  // e8m0 has no sign and no zero.
  if (dtype == DType::kF8E8M0) result = std::max(result, least_normal);
  const double past_range = has_infinity ? std::numeric_limits<double>::infinity() : largest;
  return std::abs(result) > largest ? std::copysign(past_range, value) : result;
}

}  // namespace moe::reference

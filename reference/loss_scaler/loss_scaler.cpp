#include "reference/loss_scaler/loss_scaler.hpp"

#include "reference/bounds/rounding.hpp"

namespace moe::reference {

std::vector<Bounded> LossScaler::scales(const std::vector<bool>& overflows) const {
  // Halving and doubling are exact, so only an attribute's rounding and underflow leave a choice.
  const Bounded floor = exact_or_nearest(min_scale, kF32Format);
  std::vector<Bounded> scales{exact_or_nearest(first_scale, kF32Format)};
  int64_t overflows_left = hysteresis;
  int64_t clean_steps = 0;
  for (const bool overflow : overflows) {
    Bounded scale = scales.back();
    clean_steps = overflow ? 0 : clean_steps + 1;
    const int64_t counted = kind == Kind::kDeepSpeed ? clean_steps - 1 : clean_steps;
    if (kind != Kind::kStatic && overflow && --overflows_left <= 0) {
      scale = scale * 0.5;
      if (scale.lo < kF32Format.least_normal) {
        scale = {scale.exact, 0, std::max(scale.hi, kF32Format.nearest(scale.hi))};
      }
      scale = maximum(scale, floor);
    } else if (kind != Kind::kStatic && counted > 0 && counted % window == 0) {
      overflows_left = hysteresis;
      if (2 * scale.exact < kF32Format.overflow()) scale = scale * 2;
    }
    scales.push_back(scale);
  }
  return scales;
}

}  // namespace moe::reference

#include "reference/loss_scaler/loss_scaler.hpp"

namespace moe::reference {

std::vector<Bounded> LossScaler::scales(const std::vector<bool>& overflows) const {
  const Format single = Format::named("f32");
  // Halving and doubling are exact, so only an attribute's rounding and underflow leave a choice.
  const auto attribute = [&](double value) {
    return Bounded{value, std::min(value, single.nearest(value)),
                   std::max(value, single.nearest(value))};
  };
  const Bounded floor = attribute(min_scale);
  std::vector<Bounded> scales{attribute(first_scale)};
  int64_t patience = hysteresis;
  int64_t clean = 0;
  for (const bool overflow : overflows) {
    Bounded scale = scales.back();
    clean = overflow ? 0 : clean + 1;
    const int64_t counted = kind == Kind::kDeepSpeed ? clean - 1 : clean;
    if (kind != Kind::kStatic && overflow && --patience <= 0) {
      scale = scale * 0.5;
      if (scale.lo < single.least_normal) {
        scale = {scale.value, 0, std::max(scale.hi, single.nearest(scale.hi))};
      }
      scale = {std::max(scale.value, floor.value), std::max(scale.lo, floor.lo),
               std::max(scale.hi, floor.hi)};
    } else if (kind != Kind::kStatic && counted > 0 && counted % window == 0) {
      patience = hysteresis;
      if (2 * scale.value < single.overflow()) scale = scale * 2;
    }
    scales.push_back(scale);
  }
  return scales;
}

}  // namespace moe::reference

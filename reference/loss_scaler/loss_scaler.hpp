// The loss scale from step to step.
#pragma once

#include <cstdint>
#include <vector>

#include "reference/bounds/bounded.hpp"

namespace moe::reference {

struct LossScaler {
  enum class Kind : uint8_t { kStatic, kTorch, kDeepSpeed };

  Kind kind = Kind::kStatic;
  double first_scale = 1;
  int64_t window = 1;
  int64_t hysteresis = 1;
  double min_scale = 0;

  // The scale before each step, and after the last.
  std::vector<Bounded> scales(const std::vector<bool>& overflows) const;
};

}  // namespace moe::reference

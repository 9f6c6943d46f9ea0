#pragma once

#include "tests/plugin/variant.hpp"

namespace variants {

using Floats = std::vector<float>;

// In the forms that PyTorch uses.
struct MasterWeights {
  Floats weights;
  Floats velocity;
  Floats variance;
  int steps = 0;

  void update(const moe_call& call, const Floats& gradient);
};

void clip(const moe_call& call, Floats& gradient);

}  // namespace variants

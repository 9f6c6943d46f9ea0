#pragma once

#include <string>

#include "suites/operations/train/trajectory.hpp"

namespace moe::train {

// Names the mistake that would give this wrong gradient, such as "gradient is 0.5 × expected =
// 1/accumulation". Empty if none that is known does.
std::string diagnose_gradient(const Problem& problem, const Step& step, const Tensor& gradient,
                              bool clipped);

}  // namespace moe::train

#pragma once

#include "harness/compare/comparison.hpp"

namespace moe {

// `pairs` are the cases that the baseline timed and that still pass. Adds their times, and says
// which of them gate. On one device, a time that cannot be gated is a regression.
void compare_times(const Report& before, const Report& now, std::vector<TimedPair> pairs,
                   const CompareRules& rules, Comparison& comparison);

}  // namespace moe

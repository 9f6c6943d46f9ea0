#pragma once

#include "harness/compare/comparison.hpp"

namespace moe {

// Adds the times of cases that both reports timed on the same inputs, and says which of them gate.
void compare_times(const Report& before, const Report& now, std::vector<TimedPair> pairs,
                   const CompareRules& rules, Comparison& comparison);

}  // namespace moe

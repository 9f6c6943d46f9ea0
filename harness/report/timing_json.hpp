#pragma once

#include "harness/core/json.hpp"
#include "harness/result/timing.hpp"

namespace moe {

// With summaries beside the samples.
Json to_json(const Timing& timing, const Limits& limits);
Json to_json(const Limits& limits);

// To five significant digits.
double short_number(double value);

}  // namespace moe

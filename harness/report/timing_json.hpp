#pragma once

#include "harness/core/json.hpp"
#include "harness/report/timing.hpp"

namespace moe {

// Summaries are written beside the samples, and worked out again when these are read.
Json to_json(const Timing& timing, const Limits& limits);
Json to_json(const Limits& limits);

// These throw an input error, or an exception of the JSON library.
Timing timing_from_json(const Json& json);
Limits limits_from_json(const Json& json);

// To five significant digits.
double short_number(double value);

}  // namespace moe

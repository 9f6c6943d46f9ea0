#pragma once

#include "harness/regression/time_ratios.hpp"
#include "harness/report/json_fields.hpp"

namespace moe {

// Summaries are written beside the samples. Only the samples are read.
Json to_json(const Timing& timing, const Limits& limits);
Timing read_timing(const Json& json);
void list_fields(JsonFields& json, Limits& limits);
Json to_json(const TimeRatio& ratio);

// To five significant digits.
double short_number(double value);

}  // namespace moe

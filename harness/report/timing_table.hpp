#pragma once

#include "harness/result/result.hpp"

namespace moe {

// The device's limits, and a line for each timed case. Nothing if there are no timings.
void print_timings(const Report& report);

// Such as "5.31 us" or "12.4 ms".
std::string duration_text(double microseconds);

}  // namespace moe

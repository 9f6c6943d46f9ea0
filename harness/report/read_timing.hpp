#pragma once

#include "harness/report/json_view.hpp"
#include "harness/result/timing.hpp"

namespace moe {

// Only raw samples are read: summaries are worked out again.
Timing read_timing(const JsonView& json);
Limits read_limits(const JsonView& json);

}  // namespace moe

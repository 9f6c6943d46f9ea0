#pragma once

#include "harness/result/result.hpp"

namespace moe {

// The report's timings in Google Benchmark's own JSON: a repetition for each round, and then that
// library's four aggregates.
std::string benchmark_json(const Report& report);

}  // namespace moe

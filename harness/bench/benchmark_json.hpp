#pragma once

#include "harness/report/result.hpp"

namespace moe {

// The report's timings in Google Benchmark's own JSON, with a repetition for each round.
void write_benchmark_json(const std::string& path, const Report& report);

}  // namespace moe

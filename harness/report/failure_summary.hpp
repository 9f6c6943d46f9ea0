#pragma once

#include <string>
#include <vector>

#include "harness/result/result.hpp"

namespace moe {

// A line for each operation whose failures all have some setting that other judged cases lack, such
// as "All 31 failures of topk_select have input=huge".
std::vector<std::string> what_failures_share(const Report& report);

}  // namespace moe

#pragma once

#include "harness/cli/options.hpp"

namespace moe {

// The commands run, check and replay. Returns the exit code.
int judge_cases(const Catalog& catalog, Options options);

}  // namespace moe

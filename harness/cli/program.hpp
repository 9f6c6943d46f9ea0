#pragma once

#include <string>
#include <vector>

#include "harness/grids/catalog.hpp"
#include "harness/worker/backend.hpp"

namespace moe {

// The whole program, given its suites and its own implementations. Returns the exit code.
int run_program(const std::vector<std::string>& command_line, const Catalog& catalog,
                const BuiltIns& built_ins);

}  // namespace moe

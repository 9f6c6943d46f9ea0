#pragma once

#include "harness/cli/options.hpp"
#include "harness/report/pace.hpp"

namespace moe {

// Throws an input error now for a file that could not be written later, or that would replace one
// of `inputs` or another output.
void check_output_files(const Options& options, const std::vector<std::string>& inputs);

// --json, --junit and --benchmark-out.
void write_output_files(const Options& options, const Report& report);

// What makes the run exit with 1, apart from its cases: slowdowns under --against.
std::vector<std::string> slowdowns(const Report& report);

}  // namespace moe

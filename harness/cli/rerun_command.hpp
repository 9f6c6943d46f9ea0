#pragma once

#include "harness/cli/options.hpp"

namespace moe {

// The shell command that runs only this case, as it was run.
std::string rerun_command(const Options& options, const CaseResult& result, int mpi_processes);

}  // namespace moe

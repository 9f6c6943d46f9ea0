#pragma once

#include "harness/cli/options.hpp"
#include "harness/supervisor/pipeline.hpp"

namespace moe {

// The shell command that runs only this case, as it was run.
std::string rerun_command(const Options& options, const Job& job, int mpi_processes);

}  // namespace moe

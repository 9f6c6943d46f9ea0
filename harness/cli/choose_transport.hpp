#pragma once

#include "harness/cli/options.hpp"
#include "harness/exec/worker_group.hpp"
#include "harness/mpi/launch.hpp"

namespace moe {

// Joins the MPI launch that this process is part of, or returns null if it runs alone.
std::unique_ptr<Launch> join_launch_if_any(const Options& options);

// Sets the transports in `settings`. Throws a machine error if the one asked for cannot run.
void choose_transport(const Options& options, const ImplementationInfo& implementation,
                      const Launch* launch, GroupSettings& settings);

}  // namespace moe

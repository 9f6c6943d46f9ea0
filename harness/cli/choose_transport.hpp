#pragma once

#include "harness/cli/options.hpp"
#include "harness/mpi/launch.hpp"
#include "harness/supervisor/worker_group.hpp"

namespace moe {

// Joins the MPI launch that this process is part of, or returns null if it runs alone.
std::unique_ptr<Launch> join_launch_if_any(const Options& options);

// Sets the placement and the transports in `settings`. Throws a machine error if the transport
// asked for cannot run, or the implementation cannot on some host.
void choose_transport(const Options& options, const ImplementationInfo& implementation,
                      const Launch* launch, GroupSettings& settings);

}  // namespace moe

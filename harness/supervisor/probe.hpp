// Workers that are started only to learn what can run, and where.
#pragma once

#include "harness/supervisor/group_settings.hpp"

namespace moe {

// Starts one worker and returns its first message, with `error` set if it sent none.
WorkerInfo probe(const WorkerOptions& options, double timeout_seconds = 0);

// Proves that the implementation starts on each host of a launch, and finds each process's GPUs.
// `hosts` has each process's host. Throws a machine error that names the host.
std::vector<ProcessInfo> probe_hosts(const GroupSettings& settings,
                                     const std::vector<std::string>& hosts);

}  // namespace moe

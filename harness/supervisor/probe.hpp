// Workers that are started only to learn what can run, and where.
#pragma once

#include "harness/supervisor/group_settings.hpp"

namespace moe {

// Starts one worker and returns its greeting, with `error` set if it could not give one.
Greeting probe(const WorkerOptions& options, double timeout_seconds = 0);

// Proves that the implementation starts on each host of a launch, and finds each process's GPUs.
// `hosts` has every process's. Throws a machine error that names the host.
std::vector<ProcessInfo> survey(const GroupSettings& settings,
                                const std::vector<std::string>& hosts);

}  // namespace moe

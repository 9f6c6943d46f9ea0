#pragma once

#include "harness/exec/implementation.hpp"

namespace moe {

// The only argument of a worker process.
inline constexpr const char* kWorkerArgument = "--internal-worker";

// A worker's main: runs tasks until the supervisor closes the socket.
int serve_as_worker(const BuiltIns& built_ins);

}  // namespace moe

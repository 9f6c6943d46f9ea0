#pragma once

#include <functional>

#include "harness/worker/backend.hpp"

namespace moe {

// The only argument of a worker process.
inline constexpr const char* kWorkerArgument = "--internal-worker";

// A worker's main: runs tasks until the supervisor closes the socket. `open` throws a machine
// error.
int serve_as_worker(const std::function<std::unique_ptr<Backend>(const WorkerOptions&)>& open);

}  // namespace moe

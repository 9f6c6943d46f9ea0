#pragma once

#include "harness/worker/backend.hpp"
#include "harness/worker/implementation.hpp"

namespace moe {

// Loads the implementation and opens its device. Throws a machine error.
std::unique_ptr<Backend> open_plugin(const BuiltIns& built_ins, const WorkerOptions& options);

}  // namespace moe

// The simulator's counterpart of the CUDA runtime. Streams defer all work until they are
// synchronised, and a device error is sticky until the runtime is opened again.
#pragma once

#include <functional>
#include <string>

#include "kernels/sim/grid.hpp"
#include "moe_conform/plugin.h"

namespace moe::sim {

const moe_runtime& runtime();

// Returns the launch error, or nullptr.
const char* enqueue_kernel(void* stream, const LaunchShape& shape, std::function<void()> kernel);

// For tests of host code: the device fails with `error` when the stream gets this far.
void inject_error(void* stream, std::string error);

}  // namespace moe::sim

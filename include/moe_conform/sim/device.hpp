// The simulator's counterpart of the CUDA runtime. Streams defer all work until they are
// synchronised, and a device error is sticky until the runtime is opened again.
#pragma once

#include <cstddef>
#include <functional>

#include "moe_conform/plugin.h"
#include "moe_conform/sim/thread.hpp"

namespace moe::sim {

struct LaunchShape {
  Extent grid;
  Extent block;
  size_t shared_bytes = 0;
};

const moe_runtime& runtime();

// Returns the launch error, or nullptr.
const char* enqueue_kernel(void* stream, const LaunchShape& shape, std::function<void()> kernel);

}  // namespace moe::sim

#pragma once

#include <string>

#include "kernels/sim/grid.hpp"
#include "moe_conform/sim/device.hpp"

namespace moe::sim {

// For tests of host code: the device fails with `error` when the stream gets this far.
void inject_error(void* stream, std::string error);

}  // namespace moe::sim

#pragma once

#include "moe_conform/plugin.h"

// One source, built twice. The two builds live in different namespaces, or the linker would
// silently keep one copy of each function.
namespace moe::kernels::gpu {
const moe_plugin& plugin();
}
namespace moe::kernels::simulated {
const moe_plugin& plugin();
}

#pragma once

#include "moe_conform/plugin.h"
#include "python/native/conversions.hpp"

namespace moe::python {

// What timing needs of a GPU, through `Gpu` in _gpu.py, so that it takes no CUDA toolkit. A process
// has one, and `gpu` must outlive its use. Its errors are Python's exceptions.
const moe_runtime& gpu_runtime(nb::handle gpu);

}  // namespace moe::python

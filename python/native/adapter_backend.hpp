#pragma once

#include "python/native/conversions.hpp"

namespace moe::python {

// A worker's main. `load(path, device, on_gpu)` gives an `Adapter` of _worker.py, or raises a
// MachineError.
int serve_adapter(const nb::callable& load);

}  // namespace moe::python

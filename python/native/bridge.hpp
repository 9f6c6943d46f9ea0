// What the module and an adapter's worker share: the harness's types as Python sees them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "harness/protocol/task.hpp"

namespace moe::python {

namespace nb = nanobind;

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

inline std::span<const std::byte> span_of(const Bytes& bytes) {
  return std::as_bytes(std::span(bytes.data(), bytes.size()));
}

struct InputImage {
  Tensor image;
  Shape shape;
  Layout layout;
};

// A task, with each input laid out as the function is to see it.
struct PythonTask : Task {
  explicit PythonTask(Task given);

  std::map<std::string, InputImage> images;  // in place of `inputs`
};

// Takes the outputs of a `Call` of _calls.py that has run, and checks their form and that the
// inputs are unchanged.
Outcome collect(const PythonTask& task, nb::handle call);

// A worker's main. `load(path, device, on_gpu)` gives an `Adapter` of _worker.py, or raises a
// MachineError.
int serve_adapter(const nb::callable& load);

}  // namespace moe::python

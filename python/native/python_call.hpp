// One rank's call of a Python function. `Call` in _calls.py is the other half.
#pragma once

#include "harness/protocol/task.hpp"
#include "python/native/conversions.hpp"

namespace moe::python {

struct InputImage {
  Tensor image;
  Shape shape;
  Layout layout;
};

// A task, with its inputs as they are to lie in the function's memory.
struct PythonTask {
  explicit PythonTask(Task given);

  Task task;
  std::map<std::string, InputImage> inputs;
};

// Takes the outputs of a call that has run, and checks their form and that the inputs are
// unchanged.
Outcome collect(const PythonTask& task, nb::handle call);

}  // namespace moe::python

#include "python/native/python_call.hpp"

#include "harness/core/errors.hpp"
#include "harness/worker/input_image.hpp"
#include "harness/worker/plugin_call.hpp"

namespace moe::python {

PythonTask::PythonTask(Task given) : task(std::move(given)) {
  for (const auto& [name, tensor] : task.inputs) {
    const Layout layout = layout_of(task, name);
    inputs.emplace(name, InputImage{lay_out(tensor, layout), tensor.shape(), layout});
  }
  task.inputs.clear();
}

Outcome collect(const PythonTask& task, nb::handle call) {
  Outcome outcome;
  outcome.outputs = nb::cast<Tensors>(call.attr("outputs")());
  try {
    validate_outputs(task.task.outputs, outcome.outputs, "out.");
  } catch (const InputError& error) {
    return Outcome::failed("bad_outputs", error.what());
  }
  Verdict verdict;
  for (const auto& [name, input] : task.inputs) {
    const auto after = nb::cast<Bytes>(call.attr("input_bytes")(name));
    const size_t count = std::min(after.size(), input.image.bytes().size());
    check_unchanged(name, input.image, 0, span_of(after).first(count), verdict);
  }
  outcome.status = verdict.passed() ? Status::kPass : Status::kFail;
  outcome.failures = verdict.failures();
  return outcome;
}

}  // namespace moe::python

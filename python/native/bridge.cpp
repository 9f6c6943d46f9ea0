#include "python/native/bridge.hpp"

#include "harness/core/errors.hpp"
#include "harness/spec/validate.hpp"
#include "harness/worker/input_image.hpp"

namespace moe::python {

PythonTask::PythonTask(Task given) : Task(std::move(given)) {
  for (const auto& [name, tensor] : inputs) {
    const Layout layout = layout_of(name);
    images.emplace(name, InputImage{lay_out(tensor, layout), tensor.shape(), layout});
  }
  inputs.clear();
}

Outcome collect(const PythonTask& task, nb::handle call) {
  Tensors outputs = nb::cast<Tensors>(call.attr("outputs")());
  try {
    validate_outputs(task.outputs, outputs, "out.");
  } catch (const InputError& error) {
    return Outcome::failed("bad_outputs", error.what());
  }
  Verdict verdict;
  for (const auto& [name, input] : task.images) {
    const auto after = nb::cast<Bytes>(call.attr("input_bytes")(name));
    const size_t count = std::min(after.size(), input.image.bytes().size());
    check_unchanged(name, input.image, 0, span_of(after).first(count), verdict);
  }
  return Outcome::of_checks(verdict, std::move(outputs));
}

}  // namespace moe::python

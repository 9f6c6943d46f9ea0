#pragma once

#include <memory>
#include <vector>

#include "harness/worker/communicator.hpp"
#include "harness/worker/device.hpp"
#include "harness/worker/plugin_call.hpp"
#include "harness/worker/sampler.hpp"

namespace moe {

// The implementation's `run` returned an error.
struct RunError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// One task on one implementation. The same code serves host memory, the simulator and a GPU.
class Execution {
 public:
  Execution(const moe_plugin& plugin, const Device& device, Task task, bool guards);

  // Asks the implementation for its plan and, if it accepts, fills the buffers.
  Outcome prepare();

  // Runs it, checks that it wrote only where it may, and fetches the outputs.
  Outcome run(Communicator* communicator);

  // In place of `run`, any number of these.
  Outcome time(Communicator* communicator, const RoundRequest& request);
  // After either, this may end the task. `fresh` has other values in the same shapes.
  Outcome rerun(Communicator* communicator, Task fresh);

 private:
  struct Input {
    std::string name;
    Tensor image;  // as laid out in the buffer
    std::unique_ptr<GuardedBuffer> buffer;
  };
  struct Output {
    const OutputSpec* spec;
    DType dtype;
    std::unique_ptr<GuardedBuffer> buffer;

    size_t bytes() const {
      return static_cast<size_t>(element_count(spec->shape)) * size_of(dtype);
    }
  };

  Outcome check_plan();
  Workload workload(Communicator* communicator);
  Outcome call_once(const Workload& work);
  void check_stream_use(Verdict& verdict) const;
  Outcome collect(Verdict verdict);
  void stage_inputs();
  void stage_outputs();
  std::unique_ptr<GuardedBuffer> allocate(std::string label, size_t bytes) const;
  void check_input(const Input& input, Verdict& verdict) const;
  Tensor fetch(const Output& output, Verdict& verdict) const;

  const moe_plugin& plugin_;
  const Device& device_;
  Task task_;
  bool guards_;
  PluginCall call_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::unique_ptr<GuardedBuffer> workspace_;
  std::unique_ptr<GuardedBuffer> token_;  // all-reduced before a sample
  Sampler sampler_{device_};
};

// The outputs that still hold nothing but the poison they were filled with.
std::vector<std::string> unwritten_outputs(const Tensors& outputs);

}  // namespace moe

#pragma once

#include <memory>
#include <vector>

#include "harness/exec/device.hpp"
#include "harness/exec/plugin_call.hpp"
#include "harness/ranks/communicator.hpp"

namespace moe {

// One task on one implementation. The same code serves host memory, the simulator and a GPU.
class Execution {
 public:
  Execution(const moe_plugin& plugin, const Device& device, Task task, bool guards);

  // Asks the implementation for its plan and, if it accepts, fills the buffers.
  Outcome prepare();

  // Runs it, checks that it wrote only where it may, and fetches the outputs.
  Outcome run(Communicator* communicator);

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
  };

  Outcome check_plan();
  void stage_inputs();
  void stage_outputs();
  std::unique_ptr<GuardedBuffer> allocate(std::string label, size_t bytes) const;
  void check_input(const Input& input, Verdict& verdict) const;
  Tensor fetch(Output& output, Verdict& verdict) const;

  const moe_plugin& plugin_;
  const Device& device_;
  Task task_;
  bool guards_;
  PluginCall call_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::unique_ptr<GuardedBuffer> workspace_;
};

// The outputs that still hold nothing but the poison they were filled with.
std::vector<std::string> unwritten_outputs(const Tensors& outputs);

}  // namespace moe

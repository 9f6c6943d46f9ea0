#include "harness/exec/plugin_backend.hpp"

#include "harness/core/errors.hpp"
#include "harness/exec/execution.hpp"
#include "harness/ranks/nccl_carrier.hpp"

namespace moe {
namespace {

Device open_device(const Implementation& implementation, const WorkerOptions& options) {
  try {
    return {implementation.runtime,
            {sizeof(moe_runtime_options), options.device, options.seed, options.schedule.c_str()}};
  } catch (const MachineError& error) {
    if (implementation.plugin.runtime != nullptr) throw;
    throw MachineError(fmt::format(
        "{}. To run with no GPU, build it for the simulator and give moe_plugin the runtime "
        "moe_conform::plugin_runtime()",
        error.what()));
  }
}

struct LoadedPlugin {
  LoadedPlugin(const BuiltIns& built_ins, WorkerOptions given)
      : options(std::move(given)),
        implementation(load_implementation(built_ins, options.implementation)),
        device(open_device(implementation, options)) {}

  WorkerOptions options;
  Implementation implementation;
  Device device;
  NcclConnections nccl;
};

// An execution, with a communicator for each of its steps.
class PluginTask : public StagedTask {
 public:
  PluginTask(LoadedPlugin& loaded, Task task)
      : loaded_(loaded),
        seat_{task.rank, task.world_size, task.wiring},
        execution_(loaded.implementation.plugin, loaded.device, std::move(task),
                   loaded.options.guards) {}

  Outcome prepare() override { return execution_.prepare(); }

  Outcome run() override {
    return connected([&](Communicator* peers) { return execution_.run(peers); });
  }

  Outcome time(const RoundRequest& request) override {
    return connected([&](Communicator* peers) { return execution_.time(peers, request); });
  }

  Outcome rerun(Task fresh) override {
    return connected(
        [&](Communicator* peers) { return execution_.rerun(peers, std::move(fresh)); });
  }

 private:
  Outcome connected(const std::function<Outcome(Communicator*)>& step) {
    if (seat_.wiring.transport == Transport::kNone) return step(nullptr);
    StagedCarrier staged(loaded_.device, kSupervisor);
    Carrier* carrier = &staged;
    if (seat_.wiring.transport == Transport::kNccl) {
      carrier = &loaded_.nccl.connect(loaded_.device, loaded_.options.nccl, seat_, staged);
    }
    Communicator communicator(*carrier, seat_.rank, seat_.world_size);
    return step(&communicator);
  }

  LoadedPlugin& loaded_;
  Seat seat_;
  Execution execution_;
};

class PluginBackend : public Backend {
 public:
  PluginBackend(const BuiltIns& built_ins, const WorkerOptions& options)
      : loaded_(built_ins, options) {}

  ImplementationInfo describe() const override {
    const auto& [plugin, runtime] = loaded_.implementation;
    ImplementationInfo about;
    about.name = plugin.name;
    about.simulated = runtime.simulated != 0;
    if (plugin.memory == MOE_MEMORY_CUDA && !about.simulated) about.gpu = device().as_gpu();
    return about;
  }

  const Device& device() const override { return loaded_.device; }

  std::unique_ptr<StagedTask> stage(Task task) override {
    return std::make_unique<PluginTask>(loaded_, std::move(task));
  }

 private:
  LoadedPlugin loaded_;
};

}  // namespace

std::unique_ptr<Backend> open_plugin(const BuiltIns& built_ins, const WorkerOptions& options) {
  return std::make_unique<PluginBackend>(built_ins, options);
}

}  // namespace moe

#include "harness/worker/plugin_backend.hpp"

#include <cstdlib>
#include <future>
#include <thread>

#include "harness/core/errors.hpp"
#include "harness/worker/execution.hpp"
#include "harness/worker/nccl_carrier.hpp"

namespace moe {
namespace {

// A library's constructors and its entry point may hang, and nothing but the process's end stops
// them.
Implementation load_in_time(const BuiltIns& built_ins, const WorkerOptions& options) {
  if (options.load_seconds == 0) return load_implementation(built_ins, options.implementation);
  std::jthread watchdog;
  std::promise<void> loading;  // it is destroyed first, which wakes the watchdog
  watchdog = std::jthread([&, ended = loading.get_future()] {
    const std::chrono::duration<double> limit(options.load_seconds);
    if (ended.wait_for(limit) == std::future_status::ready) return;
    Greeting greeting;
    greeting.error =
        fmt::format("it did not load in {} s; a longer --timeout allows more", limit.count());
    kSupervisor.send(encode(greeting));
    std::_Exit(kExitCannotRun);
  });
  return load_implementation(built_ins, options.implementation);
}

// A GPU opens even if the build has no code for it, and then every case would fail.
void try_a_launch(Implementation& implementation, const Device& device) {
  const moe_timer* timer = implementation.runtime.timer;
  const char* error = timer != nullptr ? timer->launch_empty(device.stream()) : nullptr;
  if (error == nullptr) error = device.runtime().synchronize(device.stream());
  if (error == nullptr) return;
  if (implementation.plugin.runtime == nullptr) {
    implementation.runtime.timer = nullptr;  // the kernel was ours, and the plug-in's may well run
    return;
  }
  const GpuInfo gpu = device.as_gpu();
  throw MachineError(fmt::format(
      "an empty kernel does not run on {}: {}. Build with -DCMAKE_CUDA_ARCHITECTURES={}, or use a "
      "driver for CUDA {} or later",
      gpu.name, error, gpu.compute_capability, gpu.cuda));
}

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
        implementation(load_in_time(built_ins, options)),
        device(open_device(implementation, options)) {
    try_a_launch(implementation, device);
  }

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

  // NCCL connects peers only at their first use, so a communicator alone would prove little.
  Outcome connect(const Task& task) override {
    const Device& gpu = loaded_.device;
    const GuardedBuffer sum(gpu, "NCCL's trial", sizeof(int64_t), false);
    int64_t count = 1;
    gpu.upload(sum.data(), std::as_bytes(std::span(&count, 1)));
    Communicator communicator(
        loaded_.nccl.connect(gpu, loaded_.options.nccl, {task.rank, task.world_size, task.wiring},
                             StagedCarrier(gpu, kSupervisor)),
        task.rank, task.world_size);
    const moe_communicator& peers = communicator.table();
    peers.all_reduce(&peers, sum.data(), sum.data(), 1, to_plugin(DType::kI64), MOE_SUM,
                     gpu.stream());
    communicator.finish(true);
    gpu.download(std::as_writable_bytes(std::span(&count, 1)), sum.data());
    if (count == task.world_size) return {};
    throw MachineError(fmt::format("an all-reduce of ones gave {}", count));
  }

 private:
  LoadedPlugin loaded_;
};

}  // namespace

std::unique_ptr<Backend> open_plugin(const BuiltIns& built_ins, const WorkerOptions& options) {
  return std::make_unique<PluginBackend>(built_ins, options);
}

}  // namespace moe

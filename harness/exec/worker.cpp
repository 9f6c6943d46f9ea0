#include "harness/exec/worker.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>

#include "harness/core/errors.hpp"
#include "harness/exec/execution.hpp"
#include "harness/exec/nccl_library.hpp"
#include "harness/exec/wire.hpp"
#include "harness/ranks/nccl_carrier.hpp"
#include "harness/ranks/staged_carrier.hpp"

namespace moe {
namespace {

constexpr Channel kSupervisor{kWorkerSocket, kWorkerMemory};

std::string cuda_version(int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); }

ImplementationInfo describe(const Implementation& implementation, const Device& device) {
  ImplementationInfo about;
  about.name = implementation.plugin.name;
  about.simulated = implementation.runtime.simulated != 0;
  if (implementation.plugin.memory == MOE_MEMORY_CUDA && !about.simulated) {
    const moe_device_info& gpu = device.info();
    about.gpu = GpuInfo{gpu.name,
                        gpu.count,
                        gpu.compute_capability,
                        gpu.memory_bytes,
                        cuda_version(gpu.driver_version),
                        cuda_version(gpu.runtime_version)};
  }
  return about;
}

void describe_nccl(const std::string& hint, Greeting& greeting) {
  try {
    const NcclLibrary library = load_nccl(hint);
    greeting.implementation.nccl = library.version;
    greeting.implementation.nccl_code = library.version_code;
    greeting.nccl_path = library.path;
  } catch (const MachineError& error) {
    greeting.nccl_error = error.what();
  }
}

template <class Step>
Outcome attempt(Step step) {
  try {
    return step();
  } catch (const CommunicationError& error) {
    return error.status == Status::kFail ? Outcome::failed(kCommunicationRule, error.what())
                                         : Outcome::with_status(error.status, error.what());
  } catch (const RunError& error) {
    return Outcome::failed("returned_error", error.what());
  } catch (const DeviceError& error) {
    return Outcome::with_status(Status::kCrash, fmt::format("device error: {}", error.what()));
  } catch (const MachineError& error) {
    return Outcome::with_status(Status::kSkipped, error.what());
  }
}

class TaskServer {
 public:
  TaskServer(const moe_plugin& plugin, const Device& device, const WorkerOptions& options)
      : plugin_(plugin), device_(device), options_(options) {}

  void serve(Task task) {
    const Seat seat{task.rank, task.world_size, task.wiring};
    Execution execution(plugin_, device_, std::move(task), options_.guards);
    const Outcome prepared = attempt([&] { return execution.prepare(); });
    if (!kSupervisor.send(encode(prepared)) || prepared.status != Status::kPass) return;
    while (const std::optional<Message> order = kSupervisor.receive()) {
      const bool cancelled = order->kind == Message::Kind::kCancel;
      kSupervisor.send(encode(cancelled ? Outcome() : attempt([&] {
        return connect_and_obey(execution, seat, *order);
      })));
      if (order->kind != Message::Kind::kRound) return;
    }
  }

 private:
  static Outcome obey(Execution& execution, Communicator* communicator, const Message& order) {
    if (order.kind == Message::Kind::kRound)
      return execution.time(communicator, decode_round_request(order));
    if (order.kind == Message::Kind::kRerun)
      return execution.rerun(communicator, decode_task(order));
    return execution.run(communicator);
  }

  Outcome connect_and_obey(Execution& execution, const Seat& seat, const Message& order) {
    if (seat.wiring.transport == Transport::kNone) return obey(execution, nullptr, order);
    StagedCarrier staged(device_, kSupervisor);
    Carrier* carrier = &staged;
    if (seat.wiring.transport == Transport::kNccl) {
      carrier = &nccl_.connect(device_, options_.nccl, seat, staged);
    }
    Communicator communicator(*carrier, seat.rank, seat.world_size);
    return obey(execution, &communicator, order);
  }

  const moe_plugin& plugin_;
  const Device& device_;
  const WorkerOptions& options_;
  NcclConnections nccl_;
};

}  // namespace

int serve_as_worker(const BuiltIns& built_ins) {
  // If the supervisor is already gone, the closed socket ends this process instead.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "moe-conform");  // or `top` would show "exe"
  fcntl(kWorkerSocket, F_SETFD, FD_CLOEXEC);
  fcntl(kWorkerMemory, F_SETFD, FD_CLOEXEC);
  (void)std::setvbuf(stdout, nullptr, _IONBF, 0);  // a crash must not lose what was printed

  const std::optional<Message> first = kSupervisor.receive();
  if (!first) return kExitBadInput;
  const WorkerOptions options = decode_options(*first);
  Greeting greeting;
  Implementation implementation{};
  std::optional<Device> device;
  try {
    implementation = load_implementation(built_ins, options.implementation);
    device.emplace(implementation.runtime,
                   moe_runtime_options{sizeof(moe_runtime_options), options.device, options.seed,
                                       options.schedule.c_str()});
    greeting.implementation = describe(implementation, *device);
  } catch (const MachineError& error) {
    greeting.error = error.what();
  }
  if (options.describe_nccl) describe_nccl(options.nccl, greeting);
  if (!kSupervisor.send(encode(greeting)) || !device) return kExitOk;

  TaskServer server(implementation.plugin, *device, options);
  while (std::optional<Message> message = kSupervisor.receive()) {
    if (message->kind == Message::Kind::kLimits) {
      Limits limits;
      attempt([&] {
        limits = measure_limits(*device);
        return Outcome();
      });
      kSupervisor.send(encode(limits));
      continue;
    }
    Task task = decode_task(*message);
    message.reset();
    server.serve(std::move(task));
  }
  return kExitOk;
}

}  // namespace moe

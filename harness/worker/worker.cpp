#include "harness/worker/worker.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>

#include "harness/core/errors.hpp"
#include "harness/core/machine.hpp"
#include "harness/protocol/wire.hpp"
#include "harness/worker/execution.hpp"
#include "harness/worker/nccl_library.hpp"

namespace moe {
namespace {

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

// Outputs that cannot be sent are no fault of the implementation.
bool reply(const Outcome& outcome) {
  try {
    return kSupervisor.send(encode(outcome));
  } catch (const MachineError& error) {
    return kSupervisor.send(encode(Outcome::with_status(Status::kSkipped, error.what())));
  }
}

Outcome connect_ranks(Backend& backend, const Message& order) {
  Outcome outcome = attempt([&] { return backend.connect(decode_task(order)); });
  outcome.connected = outcome.status == Status::kPass;
  return outcome;
}

Outcome obey(Backend& backend, StagedTask& task, const Message& order) {
  if (order.kind == Message::Kind::kCancel) return {};
  if (order.kind == Message::Kind::kConnect) return connect_ranks(backend, order);
  if (order.kind == Message::Kind::kRound) return task.time(decode_round_request(order));
  if (order.kind == Message::Kind::kRerun) return task.rerun(decode_task(order));
  return task.run();
}

void serve(Backend& backend, StagedTask& task) {
  const Outcome prepared = attempt([&] { return task.prepare(); });
  if (!reply(prepared) || prepared.status != Status::kPass) return;
  while (const std::optional<Message> order = kSupervisor.receive()) {
    reply(attempt([&] { return obey(backend, task, *order); }));
    if (order->kind == Message::Kind::kRerun || order->kind == Message::Kind::kCancel) return;
  }
}

// Returns false when the supervisor has no more.
bool serve_next(Backend& backend) {
  std::optional<Message> message = kSupervisor.receive();
  if (!message) return false;
  if (message->kind == Message::Kind::kLimits) {
    Limits limits;
    attempt([&] {
      limits = measure_limits(backend.device());
      return Outcome();
    });
    return kSupervisor.send(encode(limits));
  }
  if (message->kind == Message::Kind::kFreeMemory) {
    return kSupervisor.send(encode(FreeMemory{available_memory(), backend.device().free_memory()}));
  }
  if (message->kind == Message::Kind::kConnect) return reply(connect_ranks(backend, *message));
  Task task = decode_task(*message);
  message.reset();
  serve(backend, *backend.stage(std::move(task)));
  return true;
}

}  // namespace

int serve_as_worker(const std::function<std::unique_ptr<Backend>(const WorkerOptions&)>& open) {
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
  std::unique_ptr<Backend> backend;
  try {
    backend = open(options);
    greeting.implementation = backend->describe();
    if (options.list_gpus && greeting.implementation.gpu) {
      greeting.gpu_uuids = backend->device().uuids();
    }
  } catch (const MachineError& error) {
    greeting.error = error.what();
  }
  if (options.describe_nccl) describe_nccl(options.nccl, greeting);
  greeting.memory_bytes = own_memory();
  if (!kSupervisor.send(encode(greeting)) || !backend) return kExitOk;

  for (bool more = true; more;) {
    try {
      more = serve_next(*backend);
    } catch (const std::bad_alloc&) {
      more = reply(Outcome::with_status(Status::kSkipped, "not enough memory"));
    }
  }
  return kExitOk;
}

}  // namespace moe

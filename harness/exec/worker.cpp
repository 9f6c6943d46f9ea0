#include "harness/exec/worker.hpp"

#include <fcntl.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>

#include "harness/core/errors.hpp"
#include "harness/exec/execution.hpp"
#include "harness/exec/nccl_library.hpp"
#include "harness/exec/wire.hpp"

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

Outcome obey(StagedTask& task, const Message& order) {
  if (order.kind == Message::Kind::kCancel) return {};
  if (order.kind == Message::Kind::kRound) return task.time(decode_round_request(order));
  if (order.kind == Message::Kind::kRerun) return task.rerun(decode_task(order));
  return task.run();
}

void serve(StagedTask& task) {
  const Outcome prepared = attempt([&] { return task.prepare(); });
  if (!kSupervisor.send(encode(prepared)) || prepared.status != Status::kPass) return;
  while (const std::optional<Message> order = kSupervisor.receive()) {
    kSupervisor.send(encode(attempt([&] { return obey(task, *order); })));
    if (order->kind == Message::Kind::kRerun || order->kind == Message::Kind::kCancel) return;
  }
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
  } catch (const MachineError& error) {
    greeting.error = error.what();
  }
  if (options.describe_nccl) describe_nccl(options.nccl, greeting);
  if (!kSupervisor.send(encode(greeting)) || !backend) return kExitOk;

  while (std::optional<Message> message = kSupervisor.receive()) {
    if (message->kind == Message::Kind::kLimits) {
      Limits limits;
      attempt([&] {
        limits = measure_limits(backend->device());
        return Outcome();
      });
      kSupervisor.send(encode(limits));
      continue;
    }
    Task task = decode_task(*message);
    message.reset();
    serve(*backend->stage(std::move(task)));
  }
  return kExitOk;
}

}  // namespace moe

#include "python/native/adapter_backend.hpp"

#include "harness/core/errors.hpp"
#include "harness/core/parallel.hpp"
#include "harness/worker/nccl_library.hpp"
#include "harness/worker/sampler.hpp"
#include "harness/worker/staged_carrier.hpp"
#include "harness/worker/worker.hpp"
#include "python/native/gpu_runtime.hpp"
#include "python/native/python_call.hpp"

namespace moe::python {
namespace {

constexpr int64_t kLongestAddress = 512;

// Every rank gets rank 0's text; the others give none.
std::string share_text(const Device& device, const std::string& own) {
  Tensor text(DType::kU8, {kLongestAddress});
  own.copy(reinterpret_cast<char*>(text.bytes().data()), kLongestAddress - 1);
  const Transfer sum{Transfer::Kind::kAllReduce, 0, text.size(), text.dtype(), MOE_SUM, text};
  const TransferGroup shared = StagedCarrier(device, kSupervisor).exchange({sum});
  return reinterpret_cast<const char*>(shared.front().payload.value().bytes().data());
}

Outcome guard_python(nb::handle adapter, const std::function<Outcome()>& step) {
  try {
    return step();
  } catch (const nb::python_error& error) {
    const auto [status, text] =
        nb::cast<std::pair<Status, std::string>>(adapter.attr("explain")(error.value()));
    return status == Status::kFail ? Outcome::failed("returned_error", text)
                                   : Outcome::with_status(status, text);
  }
}

void join_group(nb::handle adapter, const Device& device, const PythonTask& task) {
  adapter.attr("join")(task, nb::cpp_function([&device](const std::string& own) {
                         return share_text(device, own);
                       }));
}

class AdapterTask : public StagedTask {
 public:
  AdapterTask(nb::handle adapter, const Device& device, Task task)
      : adapter_(adapter), device_(device), task_(std::move(task)), sampler_(device) {}

  ~AdapterTask() override {
    try {
      adapter_.attr("finish")();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("leaving the process group");
    }
  }

  Outcome prepare() override {
    return guarded([&] {
      call_ = adapter_.attr("stage")(task_);
      return Outcome();
    });
  }

  Outcome run() override {
    return mark_if_intact(guarded([&] { return run_once(); }));
  }

  Outcome time(const RoundRequest& request) override {
    return guarded([&] {
      join();
      move_to_core(request.core + task_.task.rank);
      const nb::object invoke = call_.attr("invoke");
      const nb::object wait = call_.attr("wait");
      Workload work{[&] { invoke(); }, [&] { wait(); }};
      if (task_.task.world_size > 1) work.line_up = [&] { adapter_.attr("line_up")(); };
      Outcome outcome;
      outcome.timed = sampler_.run_round(work, request);
      return outcome;
    });
  }

  Outcome rerun(Task fresh) override {
    return mark_if_intact(guarded([&] {
      task_ = PythonTask(std::move(fresh));
      call_.attr("refill")(task_);
      return run_once();
    }));
  }

 private:
  // After an exception in one rank, the others may be anywhere.
  Outcome mark_if_intact(Outcome outcome) const {
    // A collective that was left half done does no harm to Gloo's next group.
    const bool gave_up =
        outcome.status == Status::kUnsupported ||
        (outcome.status == Status::kSkipped && task_.task.wiring.transport == Transport::kGloo);
    outcome.intact = outcome.status != Status::kCrash &&
                     (task_.task.world_size == 1 || outcome.finished() || gave_up);
    return outcome;
  }

  // Ranks with a transport have met already. With none, a lone rank still gets a group of its own,
  // and one of many is being asked whether it declines.
  void join() {
    const Task& task = task_.task;
    if (std::exchange(joined_, true) || task.wiring.transport != Transport::kNone) return;
    if (task.world_size == 1) return join_group(adapter_, device_, task_);
    adapter_.attr("set_rank")(task_);
  }

  Outcome run_once() {
    join();
    call_.attr("invoke")();
    call_.attr("wait")();
    return collect(task_, call_);
  }

  Outcome guarded(const std::function<Outcome()>& step) const {
    return guard_python(adapter_, step);
  }

  nb::handle adapter_;
  const Device& device_;
  PythonTask task_;
  nb::object call_;
  Sampler sampler_;
  bool joined_ = false;
};

class AdapterBackend : public Backend {
 public:
  AdapterBackend(nb::object adapter, int ordinal)
      : adapter_(std::move(adapter)),
        gpu_(adapter_.attr("gpu")),
        device_(gpu_.is_none() ? host_runtime() : gpu_runtime(gpu_),
                {sizeof(moe_runtime_options), ordinal, 0, ""}) {}

  ImplementationInfo describe() const override {
    ImplementationInfo about;
    about.name = nb::cast<std::string>(adapter_.attr("name"));
    if (gpu_.is_none()) return about;
    about.gpu = device_.as_gpu();
    const int code = about.nccl_code = nb::cast<int>(gpu_.attr("nccl_version"));
    if (code > 0) about.nccl = nccl_version_text(code);
    return about;
  }

  const Device& device() const override { return device_; }

  std::unique_ptr<StagedTask> stage(Task task) override {
    return std::make_unique<AdapterTask>(adapter_, device_, std::move(task));
  }

  Outcome connect(const Task& task) override {
    return guard_python(adapter_, [&] {
      join_group(adapter_, device_, PythonTask(task));
      return Outcome();
    });
  }

 private:
  nb::object adapter_;
  nb::object gpu_;
  Device device_;
};

}  // namespace

int serve_adapter(const nb::callable& load) {
  return serve_as_worker([&](const WorkerOptions& options) {
    const std::string& path = options.implementation;
    try {
      return std::make_unique<AdapterBackend>(
          load(nb::bytes(path.data(), path.size()), options.device, options.on_gpu),
          options.device);
    } catch (const nb::python_error& error) {
      throw MachineError(nb::str(error.value()).c_str());
    }
  });
}

}  // namespace moe::python

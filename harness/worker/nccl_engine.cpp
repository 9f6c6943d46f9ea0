#include <dlfcn.h>

#include <cstdlib>
#include <thread>

#include "harness/core/deadline.hpp"
#include "harness/core/errors.hpp"
#include "harness/worker/communicator.hpp"
#include "harness/worker/nccl_api.hpp"
#include "harness/worker/nccl_library.hpp"

namespace moe {
namespace {

constexpr double kShutdownSeconds = 3;

// NCCL refuses two ranks on one GPU. Newer versions can be told to allow it; older ones accept
// ranks that seem to be on different hosts, which then talk over sockets.
void allow_sharing_a_gpu(int version, const Task& task) {
  if (version >= nccl::kSharedGpuVersion) {
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
    setenv("NCCL_MAX_CTAS", "2", 0);
  } else {
    setenv("NCCL_HOSTID", fmt::format("moe-conform-rank-{}", task.rank).c_str(), 1);
    if (task.transport.one_host) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setenv("NCCL_NET", "Socket", 0);
  }
  setenv("NCCL_NVLS_ENABLE", "0", 0);
}

nccl::Api load_api(const std::string& hint, const Task& task) {
  const NcclLibrary library = load_nccl(hint);
  if (task.transport.shares_gpu) allow_sharing_a_gpu(library.version_code, task);
  nccl::Api api{};
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library.handle, name));
    if (function == nullptr) {
      throw StepError({Status::kCrash, fmt::format("NCCL {} lacks {}; 2.14 or later is needed",
                                                   library.version, name)});
    }
  };
  bind(api.get_unique_id, "ncclGetUniqueId");
  bind(api.init_rank, "ncclCommInitRankConfig");
  bind(api.async_error, "ncclCommGetAsyncError");
  bind(api.send, "ncclSend");
  bind(api.receive, "ncclRecv");
  bind(api.all_reduce, "ncclAllReduce");
  bind(api.group_start, "ncclGroupStart");
  bind(api.group_end, "ncclGroupEnd");
  bind(api.abort, "ncclCommAbort");
  bind(api.finalize, "ncclCommFinalize");
  bind(api.destroy, "ncclCommDestroy");
  bind(api.error_text, "ncclGetErrorString");
  bind(api.last_error, "ncclGetLastError");
  return api;
}

// No call here blocks: each wait polls NCCL's state and the deadline, and aborts on either.
class NcclEngine : public TransferEngine {
 public:
  NcclEngine(const nccl::Api& api, const Device& device) : TransferEngine(device), api_(api) {}

  ~NcclEngine() override {
    if (comm_ == nullptr) return;
    try {
      deadline_ = Deadline(kShutdownSeconds);
      complete(api_.finalize(comm_), "ncclCommFinalize");
      api_.destroy(comm_);
    } catch (const std::exception& error) {
      (void)std::fputs(error.what(), stderr);  // the communicator is already aborted
    }
  }

  void* begin_step(const Task& task) override {
    deadline_ = Deadline(task.transport.timeout_seconds);
    if (comm_ == nullptr) join(task);
    return comm_;
  }

  void submit(const std::vector<BoundTransfer>& group) override {
    check(api_.group_start(), "ncclGroupStart");
    int refused = nccl::kSuccess;
    for (const BoundTransfer& bound : group) {
      if (!is_error(refused)) refused = post(bound);
    }
    const int ended = api_.group_end();  // an open group must be closed even after an error
    check(refused, "a transfer");
    complete(ended, "ncclGroupEnd");
  }

  void wait() override {
    poll_while("the stream", [&] { return device_.runtime().is_busy(stream()) != 0; });
    device_.synchronize();
  }

 private:
  static bool is_error(int result) {
    return result != nccl::kSuccess && result != nccl::kInProgress;
  }

  // Rank 0 makes the communicator's id, and every rank needs it.
  void join(const Task& task) {
    nccl::UniqueId id{};
    if (task.rank == 0) check(api_.get_unique_id(&id), "ncclGetUniqueId");
    broadcast_from_rank_0(id.bytes);
    nccl::Config config;
    complete(api_.init_rank(&comm_, task.world_size, id, task.rank, &config),
             "ncclCommInitRankConfig");
  }

  int post(const BoundTransfer& bound) const {
    const Transfer& transfer = bound.transfer;
    const auto code = [](DType dtype) {
      return static_cast<int>(std::ranges::find(nccl::kDataTypes, dtype) -
                              nccl::kDataTypes.begin());
    };
    const auto count = static_cast<size_t>(transfer.count);
    if (transfer.kind == Transfer::Kind::kAllReduce) {
      return api_.all_reduce(bound.from, bound.to, count, code(transfer.dtype), transfer.reduction,
                             comm_, stream());
    }
    // As bytes, since NCCL lacks some dtypes.
    const size_t bytes = count * size_of(transfer.dtype);
    return transfer.kind == Transfer::Kind::kSend
               ? api_.send(bound.from, bytes, code(DType::kU8), transfer.peer, comm_, stream())
               : api_.receive(bound.to, bytes, code(DType::kU8), transfer.peer, comm_, stream());
  }

  [[noreturn]] void give_up(Status status, const std::string& why) {
    if (comm_ != nullptr) api_.abort(std::exchange(comm_, nullptr));
    throw StepError({status, why});
  }

  void check(int result, const char* what) {
    if (!is_error(result)) return;
    give_up(Status::kCrash, fmt::format("NCCL failed in {}: {} ({})", what, api_.error_text(result),
                                        api_.last_error(comm_)));
  }

  template <class Busy>
  void poll_while(const char* what, Busy busy) {
    for (;;) {
      int state = nccl::kSuccess;
      check(api_.async_error(comm_, &state), "ncclCommGetAsyncError");
      check(state, what);
      // While a call is in progress, its work may not be on the stream yet.
      if (state == nccl::kSuccess && !busy()) return;
      if (deadline_.passed()) {
        give_up(Status::kTimeout, fmt::format("NCCL was aborted after {} s, waiting for {}",
                                              deadline_.seconds(), what));
      }
      std::this_thread::yield();
    }
  }

  void complete(int result, const char* what) {
    check(result, what);
    poll_while(what, [] { return false; });
  }

  nccl::Api api_;
  void* comm_ = nullptr;
  Deadline deadline_{0};
};

}  // namespace

std::unique_ptr<TransferEngine> make_nccl_engine(const Device& device,
                                                 const std::string& library_hint,
                                                 const Task& task) {
  if (device.runtime().is_busy == nullptr) {
    throw StepError({Status::kCrash, "NCCL needs a moe_runtime with is_busy"});
  }
  return std::make_unique<NcclEngine>(load_api(library_hint, task), device);
}

}  // namespace moe

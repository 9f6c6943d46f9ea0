#include "harness/worker/nccl_carrier.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <thread>

#include "harness/core/deadline.hpp"
#include "harness/core/errors.hpp"
#include "harness/worker/nccl_api.hpp"
#include "harness/worker/nccl_library.hpp"

namespace moe {
namespace {

constexpr double kShutdownSeconds = 3;

// NCCL refuses two ranks on one GPU. Newer versions can be told to allow it; older ones accept
// ranks that seem to be on different hosts, which then talk over sockets.
void allow_sharing_a_gpu(int version, const Seat& seat) {
  if (version >= nccl::kSharedGpuVersion) {
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
    setenv("NCCL_MAX_CTAS", "2", 0);
  } else {
    setenv("NCCL_HOSTID", fmt::format("moe-conform-rank-{}", seat.rank).c_str(), 1);
    if (seat.wiring.one_host) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setenv("NCCL_NET", "Socket", 0);
  }
  setenv("NCCL_NVLS_ENABLE", "0", 0);
}

nccl::Api load_api(const std::string& hint, const Seat& seat) {
  const NcclLibrary library = load_nccl(hint);
  if (seat.wiring.shares_gpu) allow_sharing_a_gpu(library.version_code, seat);
  nccl::Api api{};
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library.handle, name));
    if (function == nullptr) {
      throw CommunicationError(
          Status::kCrash,
          fmt::format("NCCL {} lacks {}; 2.14 or later is needed", library.version, name));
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

}  // namespace

// No call here blocks: each wait polls NCCL's state and the deadline, and aborts on either.
class NcclCarrier : public Carrier {
 public:
  NcclCarrier(const nccl::Api& api, const Device& device) : api_(api), device_(device) {}
  NcclCarrier(const NcclCarrier&) = delete;
  NcclCarrier& operator=(const NcclCarrier&) = delete;

  ~NcclCarrier() override {
    if (comm_ == nullptr) return;
    try {
      start_deadline(kShutdownSeconds);
      complete(api_.finalize(comm_), "ncclCommFinalize");
      api_.destroy(comm_);
    } catch (const std::exception& error) {
      (void)std::fputs(error.what(), stderr);  // the communicator is already aborted
    }
  }

  void start_deadline(double seconds) { deadline_ = Deadline(seconds); }

  void join(const Seat& seat, const StagedCarrier& bootstrap) {
    nccl::UniqueId id{};
    const auto message = [](Transfer::Kind kind, int peer, std::optional<Tensor> payload) {
      return Transfer{kind, peer, sizeof(id), DType::kU8, MOE_SUM, std::move(payload)};
    };
    if (seat.rank == 0) {
      check(api_.get_unique_id(&id), "ncclGetUniqueId");
      Tensor bytes(DType::kU8, {sizeof(id)});
      std::ranges::copy(id.bytes, bytes.bytes().begin());
      TransferGroup group;
      for (int peer = 1; peer < seat.world_size; ++peer) {
        group.push_back(message(Transfer::Kind::kSend, peer, bytes));
      }
      if (!group.empty()) bootstrap.exchange(group);
    } else {
      const TransferGroup reply =
          bootstrap.exchange({message(Transfer::Kind::kReceive, 0, std::nullopt)});
      std::ranges::copy(reply.front().payload.value().bytes(), id.bytes.begin());
    }
    nccl::Config config;
    complete(api_.init_rank(&comm_, seat.world_size, id, seat.rank, &config),
             "ncclCommInitRankConfig");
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

  void* stream() const override { return device_.stream(); }
  void* nccl_handle() const override { return comm_; }

 private:
  static bool is_error(int result) {
    return result != nccl::kSuccess && result != nccl::kInProgress;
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
    throw CommunicationError(status, why);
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
  const Device& device_;
  void* comm_ = nullptr;
  Deadline deadline_{0};
};

NcclConnections::NcclConnections() = default;
NcclConnections::~NcclConnections() = default;

Carrier& NcclConnections::connect(const Device& device, const std::string& library_hint,
                                  const Seat& seat, const StagedCarrier& bootstrap) {
  if (device.runtime().is_busy == nullptr) {
    throw CommunicationError(Status::kCrash, "NCCL needs a moe_runtime with is_busy");
  }
  std::unique_ptr<NcclCarrier>& carrier = carriers_[seat.world_size];
  const bool is_new = !carrier;
  if (is_new) carrier = std::make_unique<NcclCarrier>(load_api(library_hint, seat), device);
  carrier->start_deadline(seat.wiring.timeout_seconds);
  if (is_new) carrier->join(seat, bootstrap);
  return *carrier;
}

}  // namespace moe

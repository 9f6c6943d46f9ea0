#include "harness/ranks/communicator.hpp"

#include <fmt/core.h>

namespace moe {
namespace {

[[noreturn]] void misuse(const std::string& what) { throw CommunicationError(Status::kFail, what); }

Transfer blank(Transfer::Kind kind, int peer, int reduction = MOE_SUM) {
  return {kind, peer, 0, DType::kU8, reduction, std::nullopt};
}

// The types that NCCL has and the supervisor can reduce.
bool is_reducible(DType dtype) {
  return belongs(dtype, DTypeClass::kFloat) ||
         (belongs(dtype, DTypeClass::kInteger) && size_of(dtype) != 2);
}

}  // namespace

// No exception may cross the C interface. As in NCCL, an error condemns all later calls.
template <class Action>
int Communicator::guarded(const moe_communicator* self, Action action) {
  Communicator& owner = *reinterpret_cast<const Table*>(self)->owner;
  try {
    if (!owner.error_) action(owner);
  } catch (...) {
    owner.error_ = std::current_exception();
  }
  return owner.error_ ? MOE_ERROR : MOE_OK;
}

Communicator::Communicator(Carrier& carrier, int world_size)
    : table_{{}, this}, carrier_(carrier), world_size_(world_size) {
  using Self = const moe_communicator*;
  using Kind = Transfer::Kind;
  moe_communicator& calls = table_.calls;
  calls.struct_size = sizeof(calls);
  calls.nccl = carrier.nccl_handle();
  calls.send = [](Self self, const void* from, size_t count, moe_dtype dtype, int peer,
                  void* stream) {
    return guarded(self, [&](Communicator& c) {
      c.add(blank(Kind::kSend, peer), count, dtype, from, nullptr, stream);
    });
  };
  calls.receive = [](Self self, void* to, size_t count, moe_dtype dtype, int peer, void* stream) {
    return guarded(self, [&](Communicator& c) {
      c.add(blank(Kind::kReceive, peer), count, dtype, nullptr, to, stream);
    });
  };
  calls.all_reduce = [](Self self, const void* from, void* to, size_t count, moe_dtype dtype,
                        int reduction, void* stream) {
    return guarded(self, [&](Communicator& c) {
      c.add(blank(Kind::kAllReduce, 0, reduction), count, dtype, from, to, stream);
    });
  };
  calls.group_start = [](Self self) { return guarded(self, [](Communicator& c) { ++c.depth_; }); };
  calls.group_end = [](Self self) { return guarded(self, [](Communicator& c) { c.end_group(); }); };
  calls.synchronize = [](Self self, void* stream) {
    return guarded(self, [&](Communicator& c) { c.wait(stream); });
  };
}

void Communicator::check_stream(void* stream) const {
  if (stream != carrier_.stream()) misuse("communication must use the stream in moe_call");
}

void Communicator::add(Transfer transfer, size_t count, moe_dtype dtype, const void* from, void* to,
                       void* stream) {
  using Kind = Transfer::Kind;
  const std::optional<DType> known = from_plugin(dtype);
  check_stream(stream);
  if (!known) misuse("a transfer has an unknown dtype");
  if (count > kMaxElements) misuse(fmt::format("a transfer has the count {}", count));
  if (transfer.peer < 0 || transfer.peer >= world_size_) {
    misuse(fmt::format("a transfer names the peer {}, but there are {} ranks", transfer.peer,
                       world_size_));
  }
  if (count > 0 && ((transfer.kind != Kind::kReceive && from == nullptr) ||
                    (transfer.kind != Kind::kSend && to == nullptr))) {
    misuse("a transfer has a null buffer");
  }
  if (transfer.kind == Kind::kAllReduce) {
    if (!is_reducible(*known))
      misuse(fmt::format("an all-reduce cannot take {}", info(*known).name));
    if (transfer.reduction < MOE_SUM || transfer.reduction > MOE_MIN)
      misuse("an all-reduce has an unknown reduction");
    if (count == 0) return;  // NCCL drops an empty collective, but not an empty message
  }
  transfer.count = static_cast<int64_t>(count);
  transfer.dtype = *known;
  group_.push_back({std::move(transfer), from, to});
  ++depth_;
  end_group();
}

void Communicator::end_group() {
  if (depth_ == 0) misuse("group_end was called without group_start");
  if (--depth_ == 0 && !group_.empty()) carrier_.submit(std::exchange(group_, {}));
}

void Communicator::wait(void* stream) {
  check_stream(stream);
  if (depth_ > 0)
    misuse("synchronize was called inside a group, whose calls are not enqueued until it ends");
  carrier_.wait();
}

void Communicator::finish(bool returned_ok) {
  if (error_) std::rethrow_exception(error_);
  if (returned_ok && depth_ > 0)
    misuse("run returned inside a group, so its calls were never enqueued");
  carrier_.wait();
}

}  // namespace moe

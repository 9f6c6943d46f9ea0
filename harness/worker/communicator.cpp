#include "harness/worker/communicator.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "harness/protocol/wire.hpp"

namespace moe {
namespace {

// Returns the group with the payloads that it received.
TransferGroup exchange_via_supervisor(const TransferGroup& group) {
  const std::optional<Message> reply =
      kSupervisor.send(encode(group)) ? kSupervisor.receive() : std::nullopt;
  if (!reply) throw StepError({Status::kCrash, "the supervisor is gone"});
  return decode_group(*reply);
}

[[noreturn]] void misuse(const std::string& what) {
  throw StepError(Outcome::failed(kCommunicationRule, what));
}

// The types that NCCL has and the supervisor can reduce.
bool is_reducible(DType dtype) {
  return belongs(dtype, DTypeClass::kFloat) ||
         (belongs(dtype, DTypeClass::kInteger) && size_of(dtype) != 2);
}

// A group's transfers run at the same time, so what one writes, no other may touch.
void check_overlap(const std::vector<BoundTransfer>& group) {
  struct Span {
    uintptr_t first;
    uintptr_t end;
    bool written;
  };
  std::vector<Span> spans;
  for (const BoundTransfer& bound : group) {
    const size_t bytes = static_cast<size_t>(bound.transfer.count) * size_of(bound.transfer.dtype);
    const auto add = [&](const void* buffer, bool written) {
      const auto first = reinterpret_cast<uintptr_t>(buffer);
      if (buffer != nullptr && bytes > 0) spans.push_back({first, first + bytes, written});
    };
    add(bound.to, true);
    if (bound.from != bound.to) add(bound.from, false);  // an all-reduce may be in place
  }
  std::ranges::sort(spans, {}, &Span::first);
  uintptr_t touched_to = 0;
  uintptr_t written_to = 0;
  for (const Span& span : spans) {
    if (span.first < (span.written ? touched_to : written_to)) {
      misuse("a buffer that a group receives into overlaps another buffer of that group");
    }
    touched_to = std::max(touched_to, span.end);
    if (span.written) written_to = span.end;
  }
}

// NCCL does nothing for a send to self whose receive has the same buffer.
std::vector<BoundTransfer> without_idle_copies(std::vector<BoundTransfer> group, int rank) {
  std::vector<BoundTransfer*> sends;
  std::vector<BoundTransfer*> receives;
  for (BoundTransfer& bound : group) {
    if (bound.transfer.kind == Transfer::Kind::kAllReduce || bound.transfer.peer != rank) continue;
    (bound.transfer.kind == Transfer::Kind::kSend ? sends : receives).push_back(&bound);
  }
  for (size_t i = 0; i < std::min(sends.size(), receives.size()); ++i) {
    if (sends[i]->from == receives[i]->to) receives[i]->to = nullptr;
  }
  return group;
}

}  // namespace

void broadcast_from_rank_0(std::span<std::byte> bytes) {
  Tensor own(DType::kU8, {std::ssize(bytes)});
  std::ranges::copy(bytes, own.bytes().begin());
  const Transfer sum{.kind = Transfer::Kind::kAllReduce, .count = own.size(), .payload = own};
  const TransferGroup reply = exchange_via_supervisor({sum});
  std::ranges::copy(reply.front().payload.value().bytes(), bytes.begin());
}

void StagedEngine::submit(const std::vector<BoundTransfer>& group) {
  TransferGroup outgoing;
  for (const BoundTransfer& bound : group) {
    Transfer& transfer = outgoing.emplace_back(bound.transfer);
    if (transfer.kind == Transfer::Kind::kReceive) continue;
    device_.start_download(transfer.payload.emplace(transfer.dtype, Shape{transfer.count}).bytes(),
                           bound.from);
  }
  device_.synchronize();
  const TransferGroup incoming = exchange_via_supervisor(outgoing);
  for (size_t i = 0; i < group.size(); ++i) {
    if (const std::optional<Tensor>& payload = incoming[i].payload) {
      device_.start_upload(group[i].to, payload->bytes());
    }
  }
  device_.synchronize();
}

// No exception may cross the C interface. As in NCCL, every call after an error fails too.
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

Communicator::Communicator(TransferEngine& engine, const Task& task)
    : table_{{}, this}, engine_(engine), rank_(task.rank), world_size_(task.world_size) {
  using Self = const moe_communicator*;
  using Kind = Transfer::Kind;
  moe_communicator& calls = table_.calls;
  calls.struct_size = sizeof(calls);
  calls.nccl = engine.begin_step(task);
  calls.send = [](Self self, const void* from, size_t count, moe_dtype dtype, int peer,
                  void* stream) {
    return guarded(self, [&](Communicator& c) {
      c.add({Kind::kSend, peer}, count, dtype, from, nullptr, stream);
    });
  };
  calls.receive = [](Self self, void* to, size_t count, moe_dtype dtype, int peer, void* stream) {
    return guarded(self, [&](Communicator& c) {
      c.add({Kind::kReceive, peer}, count, dtype, nullptr, to, stream);
    });
  };
  calls.all_reduce = [](Self self, const void* from, void* to, size_t count, moe_dtype dtype,
                        int reduction, void* stream) {
    return guarded(self, [&](Communicator& c) {
      c.add({.kind = Kind::kAllReduce, .reduction = reduction}, count, dtype, from, to, stream);
    });
  };
  calls.group_start = [](Self self) { return guarded(self, [](Communicator& c) { ++c.depth_; }); };
  calls.group_end = [](Self self) { return guarded(self, [](Communicator& c) { c.end_group(); }); };
  calls.synchronize = [](Self self, void* stream) {
    return guarded(self, [&](Communicator& c) { c.wait(stream); });
  };
}

void Communicator::sum_over_ranks(void* value) const {
  table().all_reduce(&table(), value, value, 1, to_plugin(DType::kI64), MOE_SUM, engine_.stream());
}

void Communicator::check_stream(void* stream) const {
  if (stream != engine_.stream()) misuse("communication must use the stream in moe_call");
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
    if (!is_reducible(*known)) {
      misuse(fmt::format("an all-reduce cannot take {}", info(*known).name));
    }
    if (transfer.reduction < MOE_SUM || transfer.reduction > MOE_MIN) {
      misuse("an all-reduce has an unknown reduction");
    }
    if (count == 0) return;  // NCCL drops an empty collective, but not an empty message
  }
  transfer.count = static_cast<int64_t>(count);
  transfer.dtype = *known;
  group_.push_back({std::move(transfer), from, to});
  ++depth_;  // a call outside any group is a group of one
  end_group();
}

void Communicator::end_group() {
  if (depth_ == 0) misuse("group_end was called without group_start");
  if (--depth_ > 0 || group_.empty()) return;
  check_overlap(without_idle_copies(group_, rank_));
  engine_.submit(std::exchange(group_, {}));
}

void Communicator::wait(void* stream) {
  check_stream(stream);
  if (depth_ > 0) {
    misuse("synchronize was called inside a group, whose calls are not enqueued until it ends");
  }
  engine_.wait();
}

void Communicator::finish(bool returned_ok) {
  if (error_) std::rethrow_exception(error_);
  if (returned_ok && depth_ > 0) {
    misuse("run returned inside a group, so its calls were never enqueued");
  }
  engine_.wait();
}

}  // namespace moe

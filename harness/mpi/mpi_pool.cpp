#include "harness/mpi/mpi_pool.hpp"

#include <cstring>

#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"

namespace moe {
namespace {

constexpr double kAnswerSeconds = 15;

// MPI and sockets cannot be waited on together, so both are polled: often at first, then less.
double pause_after(double idle_seconds) { return std::clamp(idle_seconds / 8, 2e-5, 2e-3); }

// An event is a message to or from a worker, or the end of one.
enum class RelayKind : uint8_t { kStart, kEvent, kError, kStop, kStopGracefully, kStopped, kQuit };

struct RelayMessage {
  RelayKind kind;
  WorkerEvent event;
};

struct RelayHead {
  uint64_t kind;
  uint64_t rank;
  uint64_t ending_bytes;
  uint64_t log_bytes;
};

void send_relayed(Launch& launch, int to, RelayKind kind, const WorkerEvent& event = {}) {
  const RelayHead head{static_cast<uint64_t>(kind), event.rank, event.ending.size(),
                       event.log.size()};
  std::string bytes(reinterpret_cast<const char*>(&head), sizeof(head));
  bytes.append(event.ending).append(event.log);
  if (event.message) bytes += flatten(*event.message);
  launch.send(to, std::move(bytes));
}

RelayMessage parse_relayed(std::string_view bytes) {
  RelayHead head{};
  std::memcpy(&head, bytes.data(), sizeof(head));
  bytes.remove_prefix(sizeof(head));
  RelayMessage relayed{static_cast<RelayKind>(head.kind), {}};
  relayed.event.rank = head.rank;
  relayed.event.ending = bytes.substr(0, head.ending_bytes);
  relayed.event.log = bytes.substr(head.ending_bytes, head.log_bytes);
  bytes.remove_prefix(head.ending_bytes + head.log_bytes);
  if (!bytes.empty()) relayed.event.message = unflatten(bytes);
  return relayed;
}

bool flush(Launch& launch) {
  for (const Deadline deadline(kAnswerSeconds); launch.is_sending(); launch.poll()) {
    if (deadline.passed() || interrupt_signal() != 0) return false;
  }
  return true;
}

void handle(Launch& launch, LocalPool& pool, const RelayMessage& relayed) {
  const WorkerEvent& event = relayed.event;
  if (relayed.kind == RelayKind::kStart) {
    pool.start(event.rank, decode_options(event.message.value()));
  } else if (relayed.kind == RelayKind::kEvent) {
    pool.send(event.rank, event.message.value());
  } else {
    for (const WorkerEvent& last : pool.stop_all(relayed.kind == RelayKind::kStopGracefully)) {
      send_relayed(launch, 0, RelayKind::kEvent, last);
    }
    send_relayed(launch, 0, RelayKind::kStopped);
  }
}

}  // namespace

MpiPool::~MpiPool() {
  if (is_broken() || interrupt_signal() != 0) return;  // the launcher ends the rest
  for (int process = 1; process < launch_.processes; ++process) {
    send_relayed(launch_, process, RelayKind::kQuit);
  }
  if (flush(launch_)) launch_.finalize();
}

void MpiPool::start(size_t rank, WorkerOptions options) {
  process_of_[rank] = options.process;
  if (options.process == 0) return own_workers_.start(rank, options);
  send_relayed(launch_, options.process, RelayKind::kStart, {rank, encode(options), {}, {}});
}

void MpiPool::send(size_t rank, const Message& message) {
  const int process = process_of_.at(rank);
  if (process == 0) return own_workers_.send(rank, message);
  send_relayed(launch_, process, RelayKind::kEvent, {rank, message, {}, {}});
}

std::optional<WorkerEvent> MpiPool::next_event(double wait_seconds) {
  for (const auto start = Clock::now(); seconds_since(start) < wait_seconds;) {
    if (const auto packet = launch_.poll()) {
      RelayMessage relayed = parse_relayed(packet->bytes);
      if (relayed.kind != RelayKind::kError) return std::move(relayed.event);
      throw MachineError(
          fmt::format("on {}: {}", launch_.hosts[packet->from], relayed.event.ending));
    }
    if (auto event = own_workers_.next_event(pause_after(seconds_since(start)))) return event;
  }
  return std::nullopt;
}

std::vector<WorkerEvent> MpiPool::stop_all(bool gracefully) {
  if (is_broken() || interrupt_signal() != 0) return own_workers_.stop_all(false);
  for (int process = 1; process < launch_.processes; ++process) {
    send_relayed(launch_, process, gracefully ? RelayKind::kStopGracefully : RelayKind::kStop);
    silent_.insert(process);
  }
  std::vector<WorkerEvent> final_logs = own_workers_.stop_all(gracefully);
  // Whatever a relay sent before its answer belongs to the case that has ended.
  for (const Deadline deadline(kAnswerSeconds);
       is_broken() && !deadline.passed() && interrupt_signal() == 0;) {
    const auto packet = launch_.poll();
    if (!packet) {
      own_workers_.next_event(pause_after(0));
      continue;
    }
    RelayMessage relayed = parse_relayed(packet->bytes);
    if (relayed.kind == RelayKind::kStopped) silent_.erase(packet->from);
    if (!relayed.event.log.empty()) final_logs.push_back(std::move(relayed.event));
  }
  return final_logs;
}

int serve_as_relay(Launch& launch) {
  LocalPool pool;
  for (auto last_active = Clock::now(); interrupt_signal() == 0;) {
    if (const auto packet = launch.poll()) {
      const RelayMessage relayed = parse_relayed(packet->bytes);
      if (relayed.kind == RelayKind::kQuit) {
        if (flush(launch)) launch.finalize();
        return kExitOk;
      }
      try {
        handle(launch, pool, relayed);
      } catch (const MachineError& error) {
        send_relayed(launch, 0, RelayKind::kError, {relayed.event.rank, {}, error.what(), {}});
      }
      last_active = Clock::now();
    } else if (const auto event = pool.next_event(pause_after(seconds_since(last_active)))) {
      send_relayed(launch, 0, RelayKind::kEvent, *event);
      last_active = Clock::now();
    }
  }
  return kExitFailed;
}

}  // namespace moe

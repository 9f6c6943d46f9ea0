#include "harness/supervisor/worker_pool.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <numeric>

#include "harness/core/interrupt.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

// Lets a sanitizer or a profiler write its results, and NCCL shut down.
constexpr std::chrono::milliseconds kExitGrace{5000};
constexpr size_t kLongestLog = 8000;

std::string who(const std::vector<size_t>& ranks, size_t world_size) {
  if (world_size == 1) return "the worker";
  return fmt::format("{} {}", plural("rank", ranks.size()), fmt::join(ranks, ", "));
}

}  // namespace

std::vector<size_t> ranks_from(size_t first, size_t end) {
  std::vector<size_t> ranks(end - std::min(first, end));
  std::iota(ranks.begin(), ranks.end(), first);
  return ranks;
}

WorkerLost WorkerLost::late(const std::vector<size_t>& ranks, size_t world_size, double seconds) {
  return {Status::kTimeout,
          fmt::format("{} did not finish in {} s", who(ranks, world_size), seconds)};
}

std::optional<WorkerPool::Arrival> WorkerPool::next_message(size_t world_size,
                                                            double wait_seconds) {
  throw_if_interrupted();
  std::optional<WorkerEvent> event = next_event(wait_seconds);
  if (!event) return std::nullopt;
  if (!event->log.empty()) {
    std::string& log = logs_[event->rank] += event->log;
    log.erase(0, log.size() - std::min(log.size(), kLongestLog));
  }
  if (event->message) return Arrival{event->rank, std::move(*event->message)};
  throw WorkerLost{
      event->ending == kKilledForMemory ? Status::kSkipped : Status::kCrash,
      who({event->rank}, event->rank < world_size ? world_size : 0) + " " + event->ending};
}

void WorkerPool::collect(std::vector<size_t> waiting, size_t world_size, double seconds,
                         const std::function<void(size_t, const Message&)>& take) {
  for (const Deadline deadline(seconds); !waiting.empty();) {
    if (const auto arrival = next_message(world_size, kIdlePollSeconds)) {
      take(arrival->rank, arrival->message);
      std::erase(waiting, arrival->rank);
    } else if (deadline.passed()) {
      throw WorkerLost::late(waiting, world_size, seconds);
    }
  }
}

void WorkerPool::stop(bool gracefully) {
  for (const WorkerEvent& event : stop_all(gracefully)) logs_[event.rank] += event.log;
}

void LocalPool::start(size_t rank, WorkerOptions options) {
  workers_.erase(rank);
  workers_.try_emplace(rank, options);
}

void LocalPool::send(size_t rank, const Message& message) {
  const auto worker = workers_.find(rank);
  if (worker != workers_.end()) worker->second.channel().send(message);
}

std::optional<WorkerEvent> LocalPool::next_event(double wait_seconds) {
  std::vector<pollfd> polled;  // every worker's socket, and then every worker's log
  polled.reserve(2 * workers_.size());
  for (auto& entry : workers_) polled.push_back({entry.second.channel().socket, POLLIN, 0});
  for (auto& entry : workers_) polled.push_back({entry.second.log().descriptor(), POLLIN, 0});
  const timespec wait{0, static_cast<long>(wait_seconds * 1e9)};
  ppoll(polled.data(), polled.size(), &wait, nullptr);
  const std::span sockets(polled.data(), workers_.size());
  const bool quiet = std::ranges::count(sockets, 0, &pollfd::revents) == std::ssize(sockets);
  auto log = polled.begin() + std::ssize(sockets);
  for (auto& entry : workers_) {
    if (log++->revents != 0) entry.second.log().drain();
  }
  auto socket = sockets.begin();
  for (auto entry = workers_.begin(); entry != workers_.end(); ++entry, ++socket) {
    WorkerProcess& worker = entry->second;
    // A child of the worker may hold its socket open, so an open socket does not mean it is alive.
    if (socket->revents == 0 && !(quiet && worker.has_ended())) continue;
    WorkerEvent event;
    event.rank = entry->first;
    if (poll(&*socket, 1, 0) > 0) event.message = worker.channel().receive();
    if (!event.message) event.ending = worker.stop(kExitGrace);
    event.log = worker.log().take();
    if (!event.message) workers_.erase(entry);
    return event;
  }
  return std::nullopt;
}

std::vector<WorkerEvent> LocalPool::stop_all(bool gracefully) {
  std::vector<WorkerEvent> final_logs;
  // All are told first, since they may need each other to shut down.
  for (auto& [rank, worker] : workers_) {
    std::string log = worker.log().take();
    if (!log.empty()) final_logs.push_back({rank, std::nullopt, {}, std::move(log)});
    if (gracefully) worker.hang_up();
  }
  const auto end = Clock::now() + (gracefully ? kExitGrace : std::chrono::milliseconds(0));
  for (auto& entry : std::exchange(workers_, {})) {
    entry.second.stop(std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now()));
  }
  return final_logs;
}

}  // namespace moe

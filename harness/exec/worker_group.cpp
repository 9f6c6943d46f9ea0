#include "harness/exec/worker_group.hpp"

#include <poll.h>

#include <algorithm>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"
#include "harness/exec/interrupt.hpp"

namespace moe {
namespace {

using namespace std::chrono_literals;

constexpr double kStartupSeconds = 120;  // a first CUDA context can be slow
constexpr auto kExitGrace = 5000ms;      // lets a sanitizer or a profiler write its results
constexpr int kPollMilliseconds = 20;

using Workers = std::vector<std::unique_ptr<WorkerProcess>>;

// A worker died or stalled.
struct WorkerLost {
  Status status;
  std::string reason;
};

std::string who(const std::vector<size_t>& ranks, size_t world_size) {
  if (world_size == 1) return "the worker";
  std::vector<std::string> numbers(ranks.size());
  std::ranges::transform(ranks, numbers.begin(), [](size_t r) { return std::to_string(r); });
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(numbers, ", ");
}

struct Deadline {
  double seconds;
  Clock::time_point start = Clock::now();

  bool passed() const {
    return std::chrono::duration<double>(Clock::now() - start).count() > seconds;
  }
};

// Hands `take` one message from each of the `waiting` ranks, as they come.
template <class Take>
void collect(const Workers& workers, std::vector<size_t> waiting, size_t world_size,
             const Deadline& deadline, Take take) {
  std::vector<pollfd> sockets;
  while (!waiting.empty()) {
    throw_if_interrupted();
    sockets.clear();
    for (const size_t rank : waiting)
      sockets.push_back({workers[rank]->channel().socket, POLLIN, 0});
    const bool quiet = poll(sockets.data(), sockets.size(), kPollMilliseconds) == 0;
    for (size_t i = waiting.size(); i-- > 0;) {
      const size_t rank = waiting[i];
      WorkerProcess& worker = *workers[rank];
      // A child of the worker may hold its socket open, so silence does not mean that it lives.
      if (sockets[i].revents == 0 && !(quiet && worker.has_ended())) continue;
      const bool spoke = poll(&sockets[i], 1, 0) > 0;
      const std::optional<Message> message = spoke ? worker.channel().receive() : std::nullopt;
      if (!message) {
        throw WorkerLost{Status::kCrash, who({rank}, world_size) + " " + worker.stop(kExitGrace)};
      }
      take(rank, *message);
      waiting.erase(waiting.begin() + static_cast<ptrdiff_t>(i));
    }
    if (!waiting.empty() && deadline.passed()) {
      throw WorkerLost{Status::kTimeout, fmt::format("{} did not finish in {} s",
                                                     who(waiting, world_size), deadline.seconds)};
    }
  }
}

std::vector<size_t> ranks_from(size_t first, size_t end) {
  std::vector<size_t> ranks;
  for (size_t rank = first; rank < end; ++rank) ranks.push_back(rank);
  return ranks;
}

// Which status speaks for a case whose ranks ended differently.
int severity(Status status) {
  constexpr std::array kOrder{Status::kPass, Status::kSkipped, Status::kUnsupported,
                              Status::kFail, Status::kTimeout, Status::kCrash};
  return static_cast<int>(std::ranges::find(kOrder, status) - kOrder.begin());
}

// In rank order, so that the result does not depend on who answered first.
void combine(std::vector<Outcome>& outcomes, GroupOutcome& result) {
  for (size_t rank = 0; rank < outcomes.size(); ++rank) {
    Outcome& outcome = outcomes[rank];
    const bool several = outcomes.size() > 1;
    for (Failure& failure : outcome.failures) {
      if (several) failure.where.insert(failure.where.begin(), {"rank", rank});
      result.verdict.add(failure);
    }
    if (severity(outcome.status) <= severity(result.status)) continue;
    result.status = outcome.status;
    result.reason = several && !outcome.reason.empty()
                        ? fmt::format("rank {}: {}", rank, outcome.reason)
                        : outcome.reason;
  }
}

}  // namespace

Greeting probe(const WorkerOptions& options) {
  Workers workers;
  workers.push_back(std::make_unique<WorkerProcess>(options));
  Greeting greeting;
  try {
    collect(workers, {0}, 1, {kStartupSeconds},
            [&](size_t, const Message& message) { greeting = decode_greeting(message); });
  } catch (const WorkerLost& lost) {
    greeting.error = fmt::format("{} while loading it. {}", lost.reason, workers[0]->take_log());
  }
  workers[0]->stop(kExitGrace);
  return greeting;
}

WorkerGroup::WorkerGroup(WorkerOptions options, double timeout_seconds)
    : options_(std::move(options)), timeout_seconds_(timeout_seconds) {}

WorkerGroup::~WorkerGroup() {
  for (const auto& worker : workers_) worker->stop(interrupt_signal() != 0 ? 0ms : kExitGrace);
}

void WorkerGroup::start_workers(size_t count) {
  const size_t running = workers_.size();
  while (workers_.size() < count) {
    WorkerOptions options = options_;
    options.device = static_cast<int>(workers_.size());
    workers_.push_back(std::make_unique<WorkerProcess>(options));
  }
  collect(workers_, ranks_from(running, count), count, {kStartupSeconds},
          [&](size_t rank, const Message& message) {
            const std::string error = decode_greeting(message).error;
            // It started once, so this is a device that was lost: not something to skip.
            if (!error.empty()) {
              throw WorkerLost{Status::kCrash,
                               fmt::format("{} could not start: {}", who({rank}, count), error)};
            }
          });
}

void WorkerGroup::exchange(const Operation& operation, const CaseData& data, GroupOutcome& result) {
  const size_t world_size = data.ranks.size();
  start_workers(world_size);
  std::vector<Outcome> outcomes(world_size);
  const auto keep = [&](size_t rank, const Message& message) {
    outcomes[rank] = decode_outcome(message);
  };
  // A failed send shows as a lost worker when its answer is collected.
  for (size_t rank = 0; rank < world_size; ++rank) {
    workers_[rank]->channel().send(encode(make_task(operation, data, rank)));
  }
  const Deadline deadline{timeout_seconds_};
  collect(workers_, ranks_from(0, world_size), world_size, deadline, keep);

  // No rank runs unless all do, or it would wait for the one that declined.
  std::vector<size_t> ready = ranks_from(0, world_size);
  std::erase_if(ready, [&](size_t rank) { return outcomes[rank].status != Status::kPass; });
  const char* signal = ready.size() == world_size ? kRunSignal : kCancelSignal;
  for (const size_t rank : ready) workers_[rank]->channel().send({signal, {}});
  collect(workers_, ready, world_size, deadline, keep);

  combine(outcomes, result);
  if (std::ranges::none_of(outcomes, [](const Outcome& o) { return o.outputs.empty(); })) {
    for (Outcome& outcome : outcomes) result.outputs.push_back(std::move(outcome.outputs));
  }
}

GroupOutcome WorkerGroup::run(const Operation& operation, const CaseData& data) {
  GroupOutcome result;
  try {
    exchange(operation, data, result);
  } catch (const WorkerLost& lost) {
    result.status = lost.status;
    result.reason = lost.reason;
  } catch (...) {
    workers_.clear();  // they are in the middle of an exchange
    throw;
  }
  for (size_t rank = 0; rank < workers_.size(); ++rank) {
    const std::string log = workers_[rank]->take_log();
    if (log.empty()) continue;
    result.log += data.ranks.size() > 1 ? fmt::format("rank {}:\n{}\n", rank, log) : log;
  }
  if (is_failure(result.status)) workers_.clear();  // their memory may be damaged
  return result;
}

}  // namespace moe

#include "harness/exec/worker_group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/parallel.hpp"
#include "harness/exec/machine.hpp"
#include "harness/ranks/rank_run.hpp"

namespace moe {
namespace {

constexpr double kStartupSeconds = 120;  // a first CUDA context can be slow

constexpr double kAdapterBytes = 0x1p28;  // an interpreter with PyTorch loaded

// Hands `take` one message from each of the `waiting` ranks, as they come.
template <class Take>
void collect(WorkerPool& pool, std::vector<size_t> waiting, size_t world_size, double seconds,
             Take take) {
  for (const Deadline deadline(seconds); !waiting.empty();) {
    if (const auto arrival = pool.next_message(world_size, kIdlePollSeconds)) {
      take(arrival->rank, arrival->message);
      std::erase(waiting, arrival->rank);
    } else if (deadline.passed()) {
      throw WorkerLost::late(waiting, world_size, seconds);
    }
  }
}

std::vector<size_t> ranks_from(size_t first, size_t end) {
  std::vector<size_t> ranks(end - std::min(first, end));
  std::iota(ranks.begin(), ranks.end(), first);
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

// When NCCL times out, the ranks to look at are those that did not wait.
std::string finished_ranks(const std::vector<Outcome>& outcomes) {
  std::vector<size_t> ranks = ranks_from(0, outcomes.size());
  std::erase_if(ranks, [&](size_t rank) { return !outcomes[rank].finished(); });
  return ranks.empty() ? "" : fmt::format("; ranks that had finished: {}", fmt::join(ranks, ", "));
}

void keep_slowest(const RoundResult& more, RoundResult& slowest) {
  if (slowest.round.samples.empty()) slowest = more;
  Round& round = slowest.round;
  std::ranges::transform(round.samples, more.round.samples, round.samples.begin(),
                         std::ranges::max);
  std::vector<int> throttled;
  std::ranges::set_union(round.throttled, more.round.throttled, std::back_inserter(throttled));
  round.throttled = throttled;
}

}  // namespace

Greeting probe(const WorkerOptions& options) {
  LocalPool pool;
  pool.start(0, options);
  Greeting greeting;
  try {
    collect(pool, {0}, 1, kStartupSeconds,
            [&](size_t, const Message& message) { greeting = decode_greeting(message); });
    pool.stop(true);
  } catch (const WorkerLost& lost) {
    pool.stop(false);
    greeting.error = fmt::format("{} while loading it. {}", lost.reason, pool.take_logs()[0]);
  }
  return greeting;
}

WorkerGroup::WorkerGroup(GroupSettings settings)
    : settings_(std::move(settings)),
      pool_(settings_.pool != nullptr ? *settings_.pool : own_pool_) {}

WorkerGroup::~WorkerGroup() { stop_workers(interrupt_signal() == 0); }

void WorkerGroup::stop_workers(bool gently) {
  pool_.stop(gently);
  running_ = 0;
  staged_ = false;
}

void WorkerGroup::start_workers(size_t count) {
  const std::vector<size_t> added = ranks_from(running_, count);
  if (settings_.worker.is_adapter() && settings_.one_host && !added.empty() &&
      kAdapterBytes * static_cast<double>(added.size()) > static_cast<double>(available_memory())) {
    throw MachineError(fmt::format("not enough memory for {} Python processes", count));
  }
  for (; running_ < count; ++running_) {
    WorkerOptions options = settings_.worker;
    options.device = static_cast<int>(running_);
    pool_.start(running_, options);
  }
  // Each may have a framework to import.
  const double turns = std::ceil(static_cast<double>(added.size()) / (4 * usable_cores()));
  collect(pool_, added, count, kStartupSeconds * turns, [&](size_t rank, const Message& message) {
    const std::string error = decode_greeting(message).error;
    if (error.empty()) return;
    // A GPU may be in exclusive mode, or too small for so many processes.
    if (settings_.gpus > 0 && rank >= settings_.gpus) {
      throw MachineError(fmt::format("rank {} cannot share a GPU: {}", rank, error));
    }
    // It started once, so a device was lost: not something to skip.
    throw WorkerLost::dead(rank, count, "could not start: " + error);
  });
}

Wiring WorkerGroup::wiring_for(const Operation& operation, const CaseData& data) const {
  Wiring wiring{Transport::kNone, false, settings_.timeout_seconds, settings_.one_host};
  // An adapter's ranks always get a process group.
  const bool grouped = settings_.worker.is_adapter() && data.ranks.size() > 1;
  if (!grouped && !operation.communicates(data)) return wiring;
  const bool enough_gpus = data.ranks.size() <= settings_.gpus_for_nccl;
  wiring.transport = enough_gpus || settings_.always_nccl ? Transport::kNccl : settings_.staged;
  wiring.shares_gpu = settings_.always_nccl && (!enough_gpus || sharing_gpus_);
  return wiring;
}

void WorkerGroup::cancel(const std::vector<size_t>& ranks) {
  for (const size_t rank : ranks) pool_.send(rank, {Message::Kind::kCancel, {}, {}});
  collect(pool_, ranks, world_size_, wiring_.timeout_seconds, [](size_t, const Message&) {});
}

void WorkerGroup::prepare(const Operation& operation, const CaseData& data, GroupOutcome& result) {
  wiring_ = wiring_for(operation, data);
  world_size_ = data.ranks.size();
  // Turns differ from case to case, but not with what ran before.
  turns_ = RandomStream(settings_.worker.seed).fork(world_size_ > 1 ? data.input_digest() : "");
  // NCCL reads once in a process whether GPUs may be shared, so that stays on once it is needed.
  if (wiring_.shares_gpu && !std::exchange(sharing_gpus_, true)) stop_workers(true);
  start_workers(world_size_);

  std::vector<Outcome> plans(world_size_);
  std::vector<size_t> ready = ranks_from(0, world_size_);
  for (const size_t rank : ready)
    pool_.send(rank, encode(make_task(operation, data, rank, wiring_)));
  collect(pool_, ready, world_size_, wiring_.timeout_seconds,
          [&](size_t rank, const Message& message) { plans[rank] = decode_outcome(message); });
  // No rank runs unless all do, or it would wait for the one that declined.
  staged_ =
      std::erase_if(ready, [&](size_t rank) { return plans[rank].status != Status::kPass; }) == 0;
  if (staged_) return;
  cancel(ready);
  combine(plans, result);
}

void WorkerGroup::carry_out(std::vector<Message> orders, GroupOutcome& result) {
  staged_ = orders.front().kind != Message::Kind::kRerun;
  RankRun run(pool_, std::move(orders), wiring_, turns_);
  run.run();
  std::vector<Outcome>& outcomes = run.outcomes();
  combine(outcomes, result);
  if (result.status == Status::kTimeout) result.reason += finished_ranks(outcomes);
  if (const std::optional<Failure>& broken = run.broken_rule()) {
    result.verdict.add(*broken);
    if (!is_failure(result.status)) result.status = Status::kFail;
  }
  intact_ = std::ranges::all_of(outcomes, &Outcome::intact);
  if (!std::ranges::all_of(outcomes, &Outcome::finished)) {
    if (!intact_) stop_workers(false);  // some are still in the case
    return;
  }
  for (Outcome& outcome : outcomes) {
    if (outcome.timed) keep_slowest(*outcome.timed, result.timed);
    result.outputs.push_back(std::move(outcome.outputs));
  }
}

template <class Step>
GroupOutcome WorkerGroup::supervise(Step step) {
  GroupOutcome result;
  intact_ = false;
  try {
    step(result);
  } catch (const WorkerLost& lost) {
    result.status = lost.status;
    result.reason = lost.reason;
  } catch (...) {
    stop_workers(false);  // they are in the middle of an exchange
    throw;
  }
  result.transport = wiring_.transport;
  result.shares_gpu = settings_.gpus > 0 && world_size_ > settings_.gpus;
  if (is_failure(result.status) && !intact_) stop_workers(false);  // their memory may be damaged
  for (const auto& [rank, log] : pool_.take_logs()) {
    result.log += world_size_ > 1 ? fmt::format("rank {}:\n{}\n", rank, log) : log;
  }
  return result;
}

GroupOutcome WorkerGroup::run(const Operation& operation, const CaseData& data) {
  unstage();
  return supervise([&](GroupOutcome& result) {
    prepare(operation, data, result);
    if (staged_) carry_out({world_size_, {Message::Kind::kRun, {}, {}}}, result);
  });
}

GroupOutcome WorkerGroup::stage(const Operation& operation, const CaseData& data) {
  unstage();
  return supervise([&](GroupOutcome& result) { prepare(operation, data, result); });
}

GroupOutcome WorkerGroup::time(const RoundRequest& request) {
  return supervise(
      [&](GroupOutcome& result) { carry_out({world_size_, encode(request)}, result); });
}

GroupOutcome WorkerGroup::rerun(const Operation& operation, const CaseData& fresh) {
  std::vector<Message> orders;
  for (size_t rank = 0; rank < world_size_; ++rank) {
    orders.emplace_back(encode(make_task(operation, fresh, rank, wiring_))).kind =
        Message::Kind::kRerun;
  }
  return supervise([&](GroupOutcome& result) { carry_out(std::move(orders), result); });
}

void WorkerGroup::unstage() {
  if (!std::exchange(staged_, false)) return;
  supervise([&](GroupOutcome&) { cancel(ranks_from(0, world_size_)); });
}

Limits WorkerGroup::measure_limits() {
  Limits limits;
  supervise([&](GroupOutcome&) {
    start_workers(1);
    pool_.send(0, {Message::Kind::kLimits, {}, {}});
    collect(pool_, {0}, 1, kStartupSeconds,
            [&](size_t, const Message& message) { limits = decode_limits(message); });
  });
  return limits;
}

}  // namespace moe

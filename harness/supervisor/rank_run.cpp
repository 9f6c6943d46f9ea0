#include "harness/supervisor/rank_run.hpp"

namespace moe {
namespace {

constexpr double kLongestTurnSeconds = 0.01;

// An adapter declines or skips while it runs. Its other ranks probably do the same, and are then
// kept.
constexpr double kDeclineSeconds = 2;

// Ranks on NCCL keep the deadline themselves, and need a moment to abort and say so.
constexpr double kAbortSeconds = 3;

}  // namespace

RankRun::RankRun(WorkerPool& pool, std::vector<Message> orders, const Wiring& wiring,
                 RandomStream random)
    : pool_(pool),
      wiring_(wiring),
      random_(random),
      // Holding a rank back would be timed too.
      takes_turns_(orders.front().kind != Message::Kind::kRound &&
                   (wiring.transport == Transport::kLocal || wiring.transport == Transport::kMpi)),
      switchboard_(orders.size()),
      states_(orders.size(), State::kHeld),
      outcomes_(orders.size()) {
  for (size_t rank = 0; rank < orders.size(); ++rank)
    held_.emplace_back(rank, std::move(orders[rank]));
}

std::vector<size_t> RankRun::ranks_in(State state) const {
  std::vector<size_t> ranks;
  for (size_t rank = 0; rank < states_.size(); ++rank) {
    if (states_[rank] == state) ranks.push_back(rank);
  }
  return ranks;
}

void RankRun::release_due() {
  while (!held_.empty() &&
         (!takes_turns_ || turn_.passed() || std::ranges::count(states_, State::kRunning) == 0)) {
    const auto next = held_.begin() + random_.below(draws_++, std::ssize(held_));
    states_[next->first] = State::kRunning;
    pool_.send(next->first, next->second);
    held_.erase(next);
    turn_ = Deadline(kLongestTurnSeconds);
  }
}

// Returns whether the other ranks can still finish.
bool RankRun::take(size_t rank, const Message& message) {
  if (message.kind == Message::Kind::kGroup) {
    states_[rank] = State::kWaiting;
    switchboard_.post(rank, decode_group(message));
  } else {
    states_[rank] = State::kDone;
    const Outcome& outcome = outcomes_[rank] = decode_outcome(message);
    if (outcome.status == Status::kUnsupported ||
        (outcome.status == Status::kSkipped && outcome.intact)) {
      after_decline_.emplace(kDeclineSeconds);
      return true;
    }
    // A rank that timed out was probably waiting for another, which the rest of the run will show.
    if (!outcome.finished()) return outcome.status == Status::kTimeout;
    switchboard_.leave(rank);
  }
  for (const auto& [owner, group] : switchboard_.take_completed()) {
    states_[owner] = State::kHeld;
    held_.emplace_back(owner, encode(group));
  }
  return !switchboard_.failure();
}

void RankRun::run() {
  const Deadline deadline(wiring_.timeout_seconds +
                          (wiring_.transport == Transport::kNccl ? kAbortSeconds : 0));
  while (std::ranges::count(states_, State::kDone) < std::ssize(states_)) {
    release_due();
    const auto arrival =
        pool_.next_message(states_.size(), held_.empty() ? kIdlePollSeconds : kLongestTurnSeconds);
    if (arrival && !take(arrival->rank, arrival->message)) return;
    if (after_decline_ && (after_decline_->passed() || deadline.passed())) return;
    if (!arrival && deadline.passed()) {
      const std::vector<size_t> running = ranks_in(State::kRunning);
      throw WorkerLost::late(running.empty() ? ranks_in(State::kWaiting) : running, states_.size(),
                             wiring_.timeout_seconds);
    }
    // Ranks that never stop talking must end too.
    if (arrival && deadline.passed() && states_[arrival->rank] != State::kDone) {
      throw WorkerLost::late({arrival->rank}, states_.size(), wiring_.timeout_seconds);
    }
  }
}

}  // namespace moe

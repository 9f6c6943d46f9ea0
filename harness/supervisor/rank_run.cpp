#include "harness/supervisor/rank_run.hpp"

#include "harness/supervisor/transfer_matcher.hpp"

namespace moe {
namespace {

constexpr double kLongestTurnSeconds = 0.01;

// When one of an adapter's ranks declines or skips while it runs, the others get this long to do
// the same. Their workers can then be kept.
constexpr double kDeclineSeconds = 2;

// Ranks on NCCL keep the deadline themselves, and need a moment to abort and say so.
constexpr double kAbortSeconds = 3;

class RankRun {
 public:
  RankRun(WorkerPool& pool, std::vector<Message> requests, const TransportSettings& transport,
          RandomStream random)
      : pool_(pool),
        transport_(transport),
        random_(random),
        // Not while timing, where the hold would be measured.
        takes_turns_(requests.front().kind != Message::Kind::kRound &&
                     (transport.kind == Transport::kLocal || transport.kind == Transport::kMpi)),
        matcher_(requests.size()),
        states_(requests.size(), State::kHeld),
        outcomes_(requests.size()) {
    for (size_t rank = 0; rank < requests.size(); ++rank)
      held_.emplace_back(rank, std::move(requests[rank]));
  }

  RankOutcomes run() {
    const Deadline deadline(transport_.timeout_seconds +
                            (transport_.kind == Transport::kNccl ? kAbortSeconds : 0));
    while (std::ranges::count(states_, State::kDone) < std::ssize(states_)) {
      release_due();
      const auto arrival = pool_.next_message(
          states_.size(), held_.empty() ? kIdlePollSeconds : kLongestTurnSeconds);
      if (arrival && !take(arrival->rank, arrival->message)) break;
      if (after_decline_ && (after_decline_->passed() || deadline.passed())) break;
      if (!arrival && deadline.passed()) {
        const std::vector<size_t> running = ranks_in(State::kRunning);
        throw WorkerLost::late(running.empty() ? ranks_in(State::kWaiting) : running,
                               states_.size(), transport_.timeout_seconds);
      }
      // The deadline also applies to ranks that keep making transfers.
      if (arrival && deadline.passed() && states_[arrival->rank] != State::kDone) {
        throw WorkerLost::late({arrival->rank}, states_.size(), transport_.timeout_seconds);
      }
    }
    return {std::move(outcomes_), matcher_.failure()};
  }

 private:
  enum class State : uint8_t { kHeld, kRunning, kWaiting, kDone };

  std::vector<size_t> ranks_in(State state) const {
    std::vector<size_t> ranks;
    for (size_t rank = 0; rank < states_.size(); ++rank) {
      if (states_[rank] == state) ranks.push_back(rank);
    }
    return ranks;
  }

  void release_due() {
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
  bool take(size_t rank, const Message& message) {
    if (message.kind == Message::Kind::kGroup) {
      states_[rank] = State::kWaiting;
      matcher_.post(rank, decode_group(message));
    } else {
      states_[rank] = State::kDone;
      const Outcome& outcome = outcomes_[rank] = decode_outcome(message);
      if (outcome.status == Status::kUnsupported ||
          (outcome.status == Status::kSkipped && outcome.reusable)) {
        after_decline_.emplace(kDeclineSeconds);
        return true;
      }
      // A rank that timed out was probably waiting for another, which the rest of the run will
      // show.
      if (!outcome.finished()) return outcome.status == Status::kTimeout;
      matcher_.leave(rank);
    }
    for (const auto& [owner, group] : matcher_.take_completed()) {
      states_[owner] = State::kHeld;
      held_.emplace_back(owner, encode(group));
    }
    return !matcher_.failure();
  }

  WorkerPool& pool_;
  TransportSettings transport_;
  RandomStream random_;
  bool takes_turns_;
  int64_t draws_ = 0;
  TransferMatcher matcher_;
  std::vector<State> states_;
  std::vector<std::pair<size_t, Message>> held_;
  Deadline turn_{0};
  std::optional<Deadline> after_decline_;
  std::vector<Outcome> outcomes_;
};

}  // namespace

RankOutcomes run_ranks(WorkerPool& pool, std::vector<Message> requests,
                       const TransportSettings& transport, RandomStream random) {
  return RankRun(pool, std::move(requests), transport, random).run();
}

}  // namespace moe

#pragma once

#include "harness/supervisor/switchboard.hpp"
#include "harness/supervisor/worker_pool.hpp"

namespace moe {

// The supervisor's side of one run of prepared ranks: it starts them, serves their transfers and
// gathers their outcomes.
//
// To expose races, ranks take turns in a seeded order. One that could go on is held until the
// others have got as far as they can, though only briefly, in case they wait for it unseen.
class RankRun {
 public:
  // `orders` has the message that starts each rank.
  RankRun(WorkerPool& pool, std::vector<Message> orders, const Wiring& wiring, RandomStream random);

  // Ends early when a rank fails or a rule is broken. Throws WorkerLost.
  void run();

  std::vector<Outcome>& outcomes() { return outcomes_; }
  const std::optional<Failure>& broken_rule() const { return switchboard_.failure(); }

 private:
  enum class State : uint8_t { kHeld, kRunning, kWaiting, kDone };

  void release_due();
  bool take(size_t rank, const Message& message);
  std::vector<size_t> ranks_in(State state) const;

  WorkerPool& pool_;
  Wiring wiring_;
  RandomStream random_;
  bool takes_turns_;
  int64_t draws_ = 0;
  Switchboard switchboard_;
  std::vector<State> states_;
  std::vector<std::pair<size_t, Message>> held_;
  Deadline turn_{0};
  std::optional<Deadline> after_decline_;
  std::vector<Outcome> outcomes_;
};

}  // namespace moe

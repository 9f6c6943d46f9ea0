#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "harness/protocol/task.hpp"

namespace moe {

// Matches the ranks' transfers under NCCL's rules, at their strictest: nothing is buffered, so a
// send completes only when its receive is posted. A rank waits in one group at a time, so a
// deadlock is found as soon as its last rank posts.
class TransferMatcher {
 public:
  explicit TransferMatcher(size_t ranks) : ranks_(ranks) {}

  void post(size_t rank, TransferGroup group);
  void leave(size_t rank);  // it will post no more

  // The groups that have completed since the last call, with what they received.
  std::vector<std::pair<size_t, TransferGroup>> take_completed() {
    return std::exchange(completed_, {});
  }

  // The first broken rule.
  const std::optional<Failure>& failure() const { return failure_; }

 private:
  struct Rank {
    TransferGroup group;
    // The unmatched transfers of each kind and peer, in the order issued.
    std::map<std::pair<Transfer::Kind, size_t>, std::deque<size_t>> queues;
    size_t unmatched = 0;
    bool has_left = false;
  };

  Transfer* first(size_t rank, Transfer::Kind kind, size_t peer);
  void mark_matched(size_t rank, Transfer::Kind kind, size_t peer);
  void match_messages(size_t sender, size_t receiver);
  void match_all_reduces(size_t poster);
  void check_progress();
  std::vector<size_t> awaited_by(size_t rank);
  std::string activity(size_t rank, size_t peer);
  void fail(size_t rank, size_t peer, std::string message);

  std::vector<Rank> ranks_;
  std::vector<std::pair<size_t, TransferGroup>> completed_;
  std::optional<Failure> failure_;
};

}  // namespace moe

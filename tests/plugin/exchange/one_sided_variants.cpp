// A rank writes into its peers' mailboxes, waits at a barrier, and reads its own. The mailboxes are
// files in the folder $MOE_TEST_MAILBOXES.
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>

#include "tests/plugin/common/collectives.hpp"
#include "tests/plugin/common/variant.hpp"
#include "tests/plugin/exchange/legal.hpp"

namespace variants::exchange {
namespace {

constexpr int64_t kSlotBytes = 1 << 16;

int open_mailbox(int rank, int number) {
  const char* folder = std::getenv("MOE_TEST_MAILBOXES");
  if (folder == nullptr) throw std::runtime_error("MOE_TEST_MAILBOXES is not set");
  const std::string path = std::string(folder) + "/" + std::to_string(2 * rank + number);
  return open(path.c_str(), O_RDWR | O_CREAT, 0600);
}

void transfer_by_mailbox(const Problem& p, const Transfer& t, int number) {
  bool complete = true;
  for (const Segment& s : t.sent) {
    const int64_t slot = p.call.rank * p.experts_per_rank + s.index % p.experts_per_rank;
    const int mailbox = open_mailbox(s.peer, number);
    complete &= pwrite(mailbox, t.from + s.offset, s.bytes, slot * kSlotBytes) == s.bytes;
    close(mailbox);
  }
  Counts barrier{1};
  sum_over_ranks(p.call, barrier);
  const int mailbox = open_mailbox(p.call.rank, number);
  for (const Segment& s : t.received) {
    complete &= pread(mailbox, t.to + s.offset, s.bytes, s.index * kSlotBytes) == s.bytes;
  }
  close(mailbox);
  if (!complete) throw std::runtime_error("a mailbox could not be written or read");
}

// Both phases use one mailbox, so a fast rank overwrites what a slow one has yet to read.
VARIANT(one_mailbox) {
  steps.transfer = [](const Problem& p, const Transfer& t) { transfer_by_mailbox(p, t, 0); };
}

// Legal: each phase has a mailbox of its own.
VARIANT(two_mailboxes) {
  steps.transfer = [](const Problem& p, const Transfer& t) {
    transfer_by_mailbox(p, t, t.phase == Phase::kScatter ? 0 : 1);
  };
}

}  // namespace
}  // namespace variants::exchange

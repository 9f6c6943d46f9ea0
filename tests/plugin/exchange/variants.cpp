#include <unistd.h>

#include <csignal>

#include "tests/plugin/common/collectives.hpp"
#include "tests/plugin/common/tamper.hpp"
#include "tests/plugin/common/variant.hpp"
#include "tests/plugin/exchange/legal.hpp"

namespace variants::exchange {
namespace {

// Rows are laid out by rank where they should be by expert, and the reverse.
VARIANT(other_layout) {
  misread_attribute("layout", {{"expert_major", "rank_major"}, {"rank_major", "expert_major"}});
}

// The counts of the first call are kept for the later ones.
VARIANT(reuses_counts) {
  steps.gather_counts = [](const Problem& p) {
    static Counts of_first_call;
    const Counts current = legal.gather_counts(p);
    if (process::earlier_runs() == 0) of_first_call = current;
    return of_first_call;
  };
}

// ---- Ranks that do not take part ----

// Rank 1 is killed.
VARIANT(rank_dies) {
  steps.exchange = [](const Problem& p) {
    if (p.call.rank == 1) (void)std::raise(SIGKILL);
    legal.exchange(p);
  };
}

// Rank 1 hangs.
VARIANT(rank_stalls) {
  steps.exchange = [](const Problem& p) {
    while (p.call.rank == 1) pause();
    legal.exchange(p);
  };
}

// A rank with nothing to send returns, though the others wait for it.
VARIANT(idle_rank_returns_early) {
  steps.exchange = [](const Problem& p) {
    if (p.rows.extent(0) > 0) legal.exchange(p);
  };
}

// ---- Messages ----

// Empty messages are received but not sent.
VARIANT(skips_empty_sends) {
  steps.send = [](const Problem& p, const char* from, Segment s) {
    if (s.bytes > 0) legal.send(p, from, s);
  };
}

// Nothing is sent to ranks from 32 on.
VARIANT(peer_mask_of_32_bits) {
  steps.send = [](const Problem& p, const char* from, Segment s) {
    if (s.peer < 32) legal.send(p, from, s);
  };
}

// Each message is half as long as its receiver expects.
VARIANT(sends_half) {
  steps.send = [](const Problem& p, const char* from, Segment s) {
    s.bytes /= 2;
    legal.send(p, from, s);
  };
}

// Rows are sent from the buffer that receives them.
VARIANT(in_place) {
  steps.transfer = [](const Problem& p, const Transfer& t) {
    legal.transfer(p, {t.phase, t.to, t.sent, t.to, t.received});
  };
}

// ---- Groups ----

// There is no group, so each rank blocks in its first send to another.
VARIANT(ungrouped) {
  steps.transfer = [](const Problem& p, const Transfer& t) {
    Transfer to_others = t;
    std::erase_if(to_others.sent, [&](const Segment& s) { return s.peer == p.call.rank; });
    legal.post(p, to_others);
    wait_for_transfers(p.call);
  };
}

// It waits for its messages before it closes their group.
VARIANT(waits_inside_group) {
  steps.post = [](const Problem& p, const Transfer& t) {
    legal.post(p, t);
    p.comm.synchronize(&p.comm, p.call.stream);
  };
}

// The group is never closed.
VARIANT(leaves_group_open) {
  steps.transfer = [](const Problem& p, const Transfer& t) {
    p.comm.group_start(&p.comm);
    legal.post(p, t);
  };
}

}  // namespace
}  // namespace variants::exchange

#include "tests/plugin/exchange/legal.hpp"

#include <algorithm>
#include <numeric>

#include "tests/plugin/common/collectives.hpp"

namespace variants::exchange {
namespace {

constexpr moe_dtype kBytes{MOE_UINT, 8, 1};

// By an all-reduce, unlike our own kernels.
Counts gather_counts(const Problem& p) {
  Counts all(p.call.world_size * p.experts);
  for (int64_t e = 0; e < p.experts; ++e) {
    all[p.call.rank * p.experts + e] = p.local_count.get_integer(0, e);
  }
  sum_over_ranks(p.call, all);
  return all;
}

// What each rank sends to each of this rank's experts.
Counts global_counts(const Problem& p, const Counts& all) {
  Counts counts;
  for (int peer = 0; peer < p.call.world_size; ++peer) {
    const auto first = all.begin() + peer * p.experts + p.call.rank * p.experts_per_rank;
    counts.insert(counts.end(), first, first + p.experts_per_rank);
  }
  return counts;
}

std::vector<Segment> segments(const Problem& p, const Counts& counts, bool expert_major) {
  std::vector<int64_t> order(p.experts);
  std::iota(order.begin(), order.end(), 0);
  if (expert_major) {
    std::ranges::stable_sort(order, {}, [&](int64_t i) { return i % p.experts_per_rank; });
  }
  std::vector<Segment> found;
  int64_t offset = 0;
  for (const int64_t i : order) {
    const int64_t bytes = counts[i] * p.rows.extent(1) * p.rows.element_bytes();
    found.push_back({static_cast<int>(i / p.experts_per_rank), i, offset, bytes});
    offset += bytes;
  }
  return found;
}

void send(const Problem& p, const char* from, Segment s) {
  p.comm.send(&p.comm, from + s.offset, s.bytes, kBytes, s.peer, p.call.stream);
}

// Empty messages are posted too, on both sides.
void post(const Problem& p, const Transfer& t) {
  for (const Segment& s : t.sent) steps.send(p, t.from, s);
  for (const Segment& s : t.received) {
    p.comm.receive(&p.comm, t.to + s.offset, s.bytes, kBytes, s.peer, p.call.stream);
  }
}

void transfer(const Problem& p, const Transfer& t) {
  p.comm.group_start(&p.comm);
  steps.post(p, t);
  p.comm.group_end(&p.comm);
  wait_for_transfers(p.call);  // the rows that are sent may be a temporary copy
}

void exchange(const Problem& p) {
  const Counts all = steps.gather_counts(p);
  const auto own = all.begin() + p.call.rank * p.experts;
  const Counts global = global_counts(p, all);
  const Table global_count = output(p.call, "global_count");
  for (int64_t i = 0; i < p.experts; ++i) global_count.set_integer(0, i, global[i]);

  const bool expert_major = moe_is(&p.call, "layout", "expert_major") != 0;
  const std::vector<Segment> in_x = segments(p, Counts(own, own + p.experts), false);
  const std::vector<Segment> in_y = segments(p, global, expert_major);
  const std::vector<char> packed = p.rows.packed_rows(0, p.rows.extent(0));
  const char* rows = packed.data();
  if (const Table y = output(p.call, "y")) {
    steps.transfer(p, {Phase::kScatter, rows, in_x, y.address(0, 0), in_y});
    rows = y.address(0, 0);
  }
  if (const Table x = output(p.call, "x")) {
    steps.transfer(p, {Phase::kGather, rows, in_y, x.address(0, 0), in_x});
  }
}

}  // namespace

constexpr Steps legal{
    .exchange = exchange,
    .gather_counts = gather_counts,
    .transfer = transfer,
    .post = post,
    .send = send,
};
Steps steps = legal;

void run(const moe_call& call) { steps.exchange(Problem{call}); }

}  // namespace variants::exchange

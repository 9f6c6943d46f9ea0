// global_scatter, global_gather and global_round_trip.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <numeric>
#include <string>

#include "tests/plugin/variant.hpp"

namespace variants {
namespace {

constexpr moe_dtype kBytes{MOE_UINT, 8, 1};

struct Segment {
  int peer;
  int64_t index;  // in the counts
  int64_t first;  // in bytes
  int64_t bytes;
};

class Exchanger {
 public:
  explicit Exchanger(const moe_call& call)
      : call_(call),
        comm_(*call.communicator),
        local_(moe_input(&call, "local_count")),
        experts_(local_.extent(0)),
        per_rank_(experts_ / call.world_size),
        gathers_only_(moe_input(&call, "y") != nullptr),
        input_(*moe_input(&call, gathers_only_ ? "y" : "x")) {}

  int run() {
    if (call_.rank == 1 && plays("rank_dies")) (void)std::raise(SIGKILL);
    while (call_.rank == 1 && plays("rank_stalls")) pause();
    if (input_.shape[0] == 0 && plays("idle_rank_returns_early")) return MOE_OK;
    if (!exchange_counts()) return MOE_ERROR;
    const bool by_expert = (moe_is(&call_, "layout", "expert_major") != 0) != plays("other_layout");
    const std::vector<Segment> in_x = segments(local_counts_, false);
    const std::vector<Segment> in_y = segments(global_counts_, by_expert);
    const std::vector<char> packed = Table(&input_).row_bytes(0, input_.shape[0]);
    const char* rows = packed.data();
    if (const moe_tensor* y = moe_output(&call_, "y")) {
      if (!move(rows, in_x, static_cast<char*>(y->data), in_y, 0)) return MOE_ERROR;
      rows = static_cast<const char*>(y->data);
    }
    const moe_tensor* x = moe_output(&call_, "x");
    return x == nullptr || move(rows, in_y, static_cast<char*>(x->data), in_x, 1) ? MOE_OK
                                                                                  : MOE_ERROR;
  }

 private:
  // By an all-reduce, unlike our own kernels.
  bool exchange_counts() {
    std::vector<int64_t> all(call_.world_size * experts_);
    for (int64_t e = 0; e < experts_; ++e)
      local_counts_.push_back(all[call_.rank * experts_ + e] =
                                  static_cast<int64_t>(local_.get(0, e)));
    if (!sum_over_ranks(call_, all)) return false;
    static std::vector<int64_t> of_first_call;
    if (earlier_calls == 0) of_first_call = all;
    if (plays("reuses_counts")) {
      all = of_first_call;
      std::copy_n(all.begin() + call_.rank * experts_, experts_, local_counts_.begin());
    }
    for (int64_t i = 0; i < experts_; ++i) {
      global_counts_.push_back(
          all[i / per_rank_ * experts_ + call_.rank * per_rank_ + i % per_rank_]);
      Table(moe_output(&call_, "global_count"))
          .set(0, i, static_cast<double>(global_counts_.back()));
    }
    return true;
  }

  std::vector<Segment> segments(const std::vector<int64_t>& counts, bool by_expert) const {
    std::vector<int64_t> order(experts_);
    std::iota(order.begin(), order.end(), 0);
    if (by_expert) std::ranges::stable_sort(order, {}, [&](int64_t i) { return i % per_rank_; });
    std::vector<Segment> found;
    int64_t first = 0;
    for (const int64_t i : order) {
      found.push_back({static_cast<int>(i / per_rank_), i, first,
                       counts[i] * input_.shape[1] * (input_.dtype.bits / 8)});
      first += found.back().bytes;
    }
    return found;
  }

  // Empty messages are posted too, on both sides.
  bool move(const char* from, const std::vector<Segment>& sent, char* to,
            const std::vector<Segment>& received, int phase) const {
    if (plays("one_mailbox") || plays("two_mailboxes")) {
      return move_by_mailbox(from, sent, to, received, phase);
    }
    if (plays("in_place")) from = to;
    const bool grouped = !plays("ungrouped");
    if (grouped) comm_.group_start(&comm_);
    for (const Segment& s : sent) {
      if (plays("peer_mask_of_32_bits") && s.peer >= 32) continue;
      if ((s.bytes == 0 && plays("skips_empty_sends")) || (!grouped && s.peer == call_.rank)) {
        continue;
      }
      comm_.send(&comm_, from + s.first, s.bytes / (plays("sends_half") ? 2 : 1), kBytes, s.peer,
                 call_.stream);
    }
    for (const Segment& s : received) {
      comm_.receive(&comm_, to + s.first, s.bytes, kBytes, s.peer, call_.stream);
    }
    if (plays("waits_inside_group")) comm_.synchronize(&comm_, call_.stream);
    if (plays("leaves_group_open")) return true;
    if (grouped) comm_.group_end(&comm_);
    return comm_.synchronize(&comm_, call_.stream) == MOE_OK;  // the packed rows are about to go
  }

  // One-sided: write into the peer's mailbox, signal, read. Nothing says that a peer has read, so
  // one mailbox for both phases is a race.
  bool move_by_mailbox(const char* from, const std::vector<Segment>& sent, char* to,
                       const std::vector<Segment>& received, int phase) const {
    constexpr int64_t kSlotBytes = 1 << 16;
    const char* folder = std::getenv("MOE_TEST_MAILBOXES");
    if (folder == nullptr) return false;
    const auto open_mailbox = [&](int rank) {
      const int number = 2 * rank + (plays("two_mailboxes") ? phase : 0);
      return open((std::string(folder) + "/" + std::to_string(number)).c_str(), O_RDWR | O_CREAT,
                  0600);
    };
    bool whole = true;
    for (const Segment& s : sent) {
      const int mailbox = open_mailbox(s.peer);
      whole &= pwrite(mailbox, from + s.first, s.bytes,
                      (call_.rank * per_rank_ + s.index % per_rank_) * kSlotBytes) == s.bytes;
      close(mailbox);
    }
    std::vector<int64_t> signal{1};
    if (!sum_over_ranks(call_, signal)) return false;
    const int mailbox = open_mailbox(call_.rank);
    for (const Segment& s : received) {
      whole &= pread(mailbox, to + s.first, s.bytes, s.index * kSlotBytes) == s.bytes;
    }
    close(mailbox);
    return whole;
  }

  const moe_call& call_;
  const moe_communicator& comm_;
  Table local_;
  int64_t experts_;
  int64_t per_rank_;
  bool gathers_only_;
  const moe_tensor& input_;
  std::vector<int64_t> local_counts_;
  std::vector<int64_t> global_counts_;
};

}  // namespace

bool sum_over_ranks(const moe_call& call, std::vector<int64_t>& values) {
  const moe_communicator* comm = call.communicator;
  return comm->all_reduce(comm, values.data(), values.data(), values.size(), {MOE_INT, 64, 1},
                          MOE_SUM, call.stream) == MOE_OK &&
         comm->synchronize(comm, call.stream) == MOE_OK;
}

int run_exchange(const moe_call& call) { return Exchanger(call).run(); }

}  // namespace variants

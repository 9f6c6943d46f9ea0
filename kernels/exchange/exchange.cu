// Scatter exchanges the counts, and then posts one group with a send and a receive for each
// segment. Gather posts the same segments the other way.
#include <vector>

#include "kernels/common/call.cuh"
#include "kernels/common/copy_rows.cuh"
#include "kernels/common/peers.cuh"
#include "kernels/operations.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kCountThreads = 128;

__global__ void widen_counts(const View counts, int64_t experts, int64_t* to) {
  if (global_thread() < experts) to[global_thread()] = load_integer(counts, 0, global_thread());
}

struct Span {
  int peer;
  int64_t first_row;
  int64_t rows;
};

// The messages of a buffer whose segment for (peer, j) has counts[peer * n + j] rows. Both sides of
// a message make the same choice: one a peer under `rank_major`, and none for an empty segment.
std::vector<Span> spans_of(const int64_t* counts, int ranks, int64_t local_experts, bool by_expert,
                           bool merge) {
  std::vector<Span> spans;
  int64_t next_row = 0;
  for (int64_t i = 0; i < ranks * local_experts; ++i) {
    const auto peer = static_cast<int>(by_expert ? i % ranks : i / local_experts);
    const int64_t rows = counts[peer * local_experts + (by_expert ? i / ranks : i % local_experts)];
    if (merge && !spans.empty() && spans.back().peer == peer) {
      spans.back().rows += rows;
    } else if (rows > 0) {
      spans.push_back({peer, next_row, rows});
    }
    next_row += rows;
  }
  return spans;
}

class Exchange {
 public:
  explicit Exchange(const moe_call& call)
      : call_(call),
        peers_(call),
        gathers_only_(moe_input(&call, "y") != nullptr),
        input_(*moe_input(&call, gathers_only_ ? "y" : "x")),
        experts_(moe_input(&call, "local_count")->shape[0]),
        row_bytes_(input_.shape[1] * (input_.dtype.bits / 8)),
        workspace_(call.workspace),
        counts_(workspace_.take<int64_t>(2 * experts_)),
        is_packed_(input_.strides[0] == input_.shape[1] && input_.strides[1] == 1),
        packed_(workspace_.take<char>(is_packed_ ? 0 : input_.shape[0] * row_bytes_)) {}

  uint64_t workspace_bytes() const { return workspace_.used(); }

  void run() const {
    const char* rows = is_packed_ ? static_cast<const char*>(moe_data(&input_)) : packed_;
    if (!is_packed_) launch_copy_rows(call_.stream, input_, nullptr, 1, packed_);
    const std::vector<int64_t> counts = fetch_counts();
    const bool rank_major = moe_is(&call_, "layout", "rank_major") != 0;
    const int64_t local_experts = experts_ / call_.world_size;
    const std::vector<Span> in_x =
        spans_of(counts.data(), call_.world_size, local_experts, false, rank_major);
    const std::vector<Span> in_y = spans_of(counts.data() + experts_, call_.world_size,
                                            local_experts, !rank_major, rank_major);
    if (!gathers_only_) {
      char* y = output_data<char>(call_, "y");
      move_rows(rows, in_x, y, in_y);
      rows = y;
    }
    if (char* x = output_data<char>(call_, "x")) move_rows(rows, in_y, x, in_x);
  }

 private:
  void widen(const char* name, int64_t* to) const {
    launch(call_.stream, {divide_up(experts_, kCountThreads), kCountThreads}, widen_counts,
           view_of(moe_input(&call_, name)), experts_, to);
  }

  // local_count and then global_count. Message sizes are host arguments, so this has to wait.
  std::vector<int64_t> fetch_counts() const {
    int64_t* global =
        gathers_only_ ? counts_ + experts_ : output_data<int64_t>(call_, "global_count");
    widen("local_count", counts_);
    if (gathers_only_) {
      widen("global_count", global);
    } else {
      peers_.all_to_all(counts_, global, experts_ / call_.world_size);
    }
    // A copy to pageable memory blocks, past any deadline, until the stream's earlier work is done.
    peers_.synchronize();
    std::vector<int64_t> counts(2 * experts_);
    check(runtime().copy_to_host(counts.data(), counts_, sizeof(int64_t) * experts_, call_.stream));
    check(runtime().copy_to_host(counts.data() + experts_, global, sizeof(int64_t) * experts_,
                                 call_.stream));
    peers_.synchronize();
    return counts;
  }

  void move_rows(const char* from, const std::vector<Span>& sent, char* to,
                 const std::vector<Span>& received) const {
    peers_.in_group([&] {
      for (const Span& span : sent) {
        peers_.send(from + span.first_row * row_bytes_, span.rows * row_bytes_, span.peer);
      }
      for (const Span& span : received) {
        peers_.receive(to + span.first_row * row_bytes_, span.rows * row_bytes_, span.peer);
      }
    });
  }

  const moe_call& call_;
  Peers peers_;
  bool gathers_only_;
  const moe_tensor& input_;
  int64_t experts_;
  int64_t row_bytes_;
  Workspace workspace_;
  int64_t* counts_;
  bool is_packed_;
  char* packed_;
};

}  // namespace

int prepare_exchange(moe_call& call) {
  call.workspace_bytes = Exchange(call).workspace_bytes();
  call.synchronizes = 1;
  return MOE_OK;
}

void run_exchange(const moe_call& call) { Exchange(call).run(); }

}  // namespace moe::kernels::MOE_BACKEND

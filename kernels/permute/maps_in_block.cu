#include "kernels/permute/permute.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kMaxBlockThreads = 1024;
constexpr int kMaxBlockPadding = 32768;

// Thread i handles route i, and then expert i.
__global__ void __launch_bounds__(kMaxBlockThreads) maps_in_block(const Permute p) {
  const int experts = p.order.experts;
  const int i = thread_id();
  int* scratch = shared_memory<int>();
  int* counts = scratch + kWarpSize;
  int* first_rows = counts + experts;
  const int expert = i < p.order.routes() ? p.local_expert(i) : -1;
  if (i < experts) counts[i] = 0;
  const unsigned same_expert = __match_any_sync(kAllLanes, expert);
  const int ahead = __popc(same_expert & ((1U << lane_id()) - 1));
  __syncthreads();

  // Warps count in turn, which keeps each expert's routes in order.
  int earlier = 0;
  for (int turn = 0; turn * kWarpSize < p.order.routes(); ++turn) {
    if (turn == warp_id() && expert >= 0 && ahead == 0) {
      earlier = counts[expert];
      counts[expert] = earlier + __popc(same_expert);
    }
    __syncthreads();
  }
  earlier = __shfl_sync(kAllLanes, earlier, __ffs(same_expert) - 1);

  const int rows = i < experts ? (counts[i] + p.align - 1) / p.align * p.align : 0;
  const Prefix prefix = block_scan(rows, scratch);
  if (i < experts) p.offsets[i] = first_rows[i] = prefix.before;
  if (i == 0) p.offsets[experts] = *p.padded_total = first_rows[experts] = prefix.total;
  __syncthreads();

  if (i < p.order.routes())
    p.place_route(i, expert, expert < 0 ? -1 : first_rows[expert] + earlier + ahead);
  for (int padding = i; padding < experts * (p.align - 1); padding += block_threads()) {
    const int owner = padding / (p.align - 1);
    const int row = first_rows[owner] + counts[owner] + padding % (p.align - 1);
    if (row < first_rows[owner + 1]) p.route_of_row[row] = static_cast<int32_t>(p.padding_value);
  }
}

}  // namespace

bool fits_in_block(const Permute& p) {
  return std::max(p.order.routes(), p.order.experts) <= kMaxBlockThreads &&
         int64_t{p.order.experts} * (p.align - 1) <= kMaxBlockPadding;
}

void launch_maps_in_block(void* stream, const Permute& p) {
  const int threads = threads_for(std::max(p.order.routes(), p.order.experts), kMaxBlockThreads);
  const size_t shared_bytes = kScratchBytes + sizeof(int) * (2 * p.order.experts + 1);
  launch(stream, {1, threads, shared_bytes}, maps_in_block, p);
}

}  // namespace moe::kernels::MOE_BACKEND

#include "kernels/common/route_order.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kMinChunkRoutes = 256;
constexpr int kMaxSharedCounters = 8192;
constexpr int kScanThreads = 128;
constexpr int kOffsetThreads = 256;

// One warp for each chunk. With too many experts for shared memory, it counts in `before_chunk`.
__global__ void number_chunk(const RouteOrder order) {
  const int chunk = static_cast<int>(blockIdx.x);
  const bool in_shared = order.experts <= kMaxSharedCounters;
  int32_t* column = order.before_chunk + chunk;
  int32_t* counts = in_shared ? shared_memory<int32_t>() : column;
  const int64_t stride = in_shared ? 1 : order.chunks;
  for (int e = lane_id(); e < order.experts; e += kWarpSize) counts[e * stride] = 0;
  __syncwarp();

  const int end = min(order.routes(), (chunk + 1) * order.chunk_routes);
  for (int first = chunk * order.chunk_routes; first < end; first += kWarpSize) {
    const int index = first + lane_id();
    const int route = index < end ? order.route_at(index) : -1;
    const int expert = route >= 0 ? order.experts_of_routes[route] : -1;
    const int earlier = expert >= 0 ? counts[expert * stride] : 0;
    __syncwarp();
    const unsigned same_expert = __match_any_sync(kAllLanes, expert);
    const int ahead = __popc(same_expert & ((1U << lane_id()) - 1));
    if (expert >= 0) {
      order.position_in_chunk[route] = earlier + ahead;
      if (ahead == 0) counts[expert * stride] = earlier + __popc(same_expert);
    }
    __syncwarp();
  }
  if (!in_shared) return;
  for (int e = lane_id(); e < order.experts; e += kWarpSize) {
    column[int64_t{e} * order.chunks] = counts[e];
  }
}

// One warp for each expert: an exclusive prefix sum of its counts in the chunks.
__global__ void scan_chunks(const RouteOrder order) {
  const int64_t expert = global_warp();
  if (expert >= order.experts) return;
  int32_t* counts = order.before_chunk + expert * order.chunks;
  int total = 0;
  for (int first = 0; first < order.chunks; first += kWarpSize) {
    const int chunk = first + lane_id();
    const int count = chunk < order.chunks ? counts[chunk] : 0;
    const int inclusive = total + warp_inclusive_scan(count);
    if (chunk < order.chunks) counts[chunk] = inclusive - count;
    total = __shfl_sync(kAllLanes, inclusive, kWarpSize - 1);
  }
  if (lane_id() == 0) order.totals[expert] = total;
}

__global__ void scan_experts(const int32_t* totals, int experts, int align, int32_t* offsets) {
  int total = 0;
  for (int first = 0; first < experts; first += block_threads()) {
    const int expert = first + thread_id();
    const int rows = expert < experts ? (totals[expert] + align - 1) / align * align : 0;
    const Prefix prefix = block_scan(rows, shared_memory<int>());
    if (expert < experts) offsets[expert] = total + prefix.before;
    total += prefix.total;
  }
  if (thread_id() == 0) offsets[experts] = total;
}

}  // namespace

RouteOrder plan_route_order(const int32_t* experts_of_routes, int tokens, int k, int experts,
                            bool by_slot, Context& context) {
  RouteOrder order{experts_of_routes, tokens, k, experts, by_slot, 0, 0, nullptr, nullptr, nullptr};
  // A chunk has no fewer routes than there are experts, or `before_chunk` would outgrow the input.
  order.chunk_routes = experts > kMinChunkRoutes ? next_power_of_two(experts) : kMinChunkRoutes;
  order.chunks = static_cast<int>(divide_up(order.routes(), order.chunk_routes));
  order.position_in_chunk = context.workspace<int32_t>(order.routes());
  order.before_chunk = context.workspace<int32_t>(int64_t{experts} * order.chunks);
  order.totals = context.workspace<int32_t>(experts);
  return order;
}

void launch_route_order(void* stream, const RouteOrder& order) {
  const size_t counters = order.experts <= kMaxSharedCounters ? order.experts : 0;
  launch(stream, {order.chunks, kWarpSize, sizeof(int32_t) * counters}, number_chunk, order);
  launch(stream, warp_per_item(order.experts, kScanThreads), scan_chunks, order);
}

void launch_offsets(void* stream, const int32_t* totals, int experts, int align, int32_t* offsets) {
  const int threads = experts <= kWarpSize ? kWarpSize : kOffsetThreads;
  launch(stream, {1, threads, kScratchBytes}, scan_experts, totals, experts, align, offsets);
}

}  // namespace moe::kernels::MOE_BACKEND

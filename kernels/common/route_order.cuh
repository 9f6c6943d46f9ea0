// A stable counting sort of routes by expert: each route learns its place in its expert's queue.
// Warps number the routes within chunks, and a prefix sum over the chunks joins them. No result
// depends on timing.
#pragma once

#include "kernels/common/call.cuh"
#include "kernels/common/reduce.cuh"

namespace moe::kernels::MOE_BACKEND {

struct RouteOrder {
  const int32_t* experts_of_routes;  // [tokens, k]; -1 joins no queue
  int tokens;
  int k;
  int experts;
  bool by_slot;  // queue all first choices before any second; otherwise by flat index
  int chunk_routes;
  int chunks;
  int32_t* place_in_chunk;  // [routes]
  int32_t* before_chunk;    // [experts, chunks]
  int32_t* totals;          // [experts]

  __host__ __device__ int routes() const { return tokens * k; }

  __device__ __forceinline__ int route_in_turn(int turn) const {
    return by_slot ? turn % tokens * k + turn / tokens : turn;
  }

  __device__ __forceinline__ int place(int route, int expert) const {
    const int turn = by_slot ? route % k * tokens + route / k : route;
    return before_chunk[int64_t{expert} * chunks + turn / chunk_routes] + place_in_chunk[route];
  }
};

// Route numbers are 32-bit, with room for a last chunk's overshoot.
inline constexpr int64_t kMaxRoutes = int64_t{1} << 30;

RouteOrder plan_route_order(const int32_t* experts_of_routes, int tokens, int k, int experts,
                            bool by_slot, Workspace& workspace);
void launch_route_order(void* stream, const RouteOrder& order);

// offsets[e] is the sum of the totals before e, each rounded up to `align`; it has experts + 1.
void launch_offsets(void* stream, const int32_t* totals, int experts, int align, int32_t* offsets);

}  // namespace moe::kernels::MOE_BACKEND

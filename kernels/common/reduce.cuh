// Sums, maxima and scans over teams of lanes, warps and blocks, each in a fixed order.
#pragma once

#include <algorithm>

#include "kernels/common/backend.cuh"

namespace moe::kernels::MOE_BACKEND {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;

// The shared memory that a block-wide reduction or scan needs.
inline constexpr size_t kScratchBytes = kWarpSize * sizeof(float);

__host__ __device__ constexpr int64_t divide_up(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

__host__ __device__ constexpr int power_of_two_from(int value) {
  int power = 1;
  while (power < value) power *= 2;
  return power;
}

// Whole warps for this many items, up to `most` threads.
constexpr int threads_for(int64_t items, int most) {
  return static_cast<int>(
      std::clamp<int64_t>(divide_up(items, kWarpSize) * kWarpSize, kWarpSize, most));
}

// The lanes that share a row of this many items: short rows then leave few lanes idle.
__host__ __device__ constexpr int team_for(int64_t items) {
  return items >= kWarpSize ? kWarpSize : power_of_two_from(static_cast<int>(items));
}

__device__ __forceinline__ int thread_id() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int block_threads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int lane_id() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int warp_id() { return static_cast<int>(threadIdx.x / kWarpSize); }
__device__ __forceinline__ int64_t global_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t global_warp() {
  return int64_t{blockIdx.x} * (blockDim.x / kWarpSize) + warp_id();
}

// An unsigned integer in the order of the floats, so that one hardware reduction finds a maximum.
// 0 is kept for "takes no part", and NaN sorts just above it.
inline constexpr unsigned kExcluded = 0;

__device__ __forceinline__ unsigned to_ordered(float value) {
  const unsigned bits = __float_as_uint(value + 0.0F);  // -0 must tie with 0
  const unsigned ordered = (bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U;
  return value == value ? ordered : 1U;  // NOLINT(misc-redundant-expression)
}

__device__ __forceinline__ float from_ordered(unsigned ordered) {
  return __uint_as_float((ordered & 0x80000000U) != 0 ? ordered & 0x7FFFFFFFU : ~ordered);
}

// Larger for a larger value, and among equal values for a lower index.
__device__ __forceinline__ uint64_t sort_key(unsigned ordered, int index) {
  return uint64_t{ordered} << 32U | ~static_cast<unsigned>(index);
}
__device__ __forceinline__ int index_of(uint64_t key) { return static_cast<int>(~key); }
__device__ __forceinline__ float value_of(uint64_t key) {
  return from_ordered(static_cast<unsigned>(key >> 32U));
}

// `team` is a power of two. Every lane of the warp calls this, and gets its team's sum.
__device__ __forceinline__ float team_sum(float value, int team) {
  for (int step = team / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

__device__ __forceinline__ float team_max(float value, int team) {
  for (int step = team / 2; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

__device__ __forceinline__ float warp_sum(float value) { return team_sum(value, kWarpSize); }

__device__ __forceinline__ float warp_max(float value) {
  return from_ordered(__reduce_max_sync(kAllLanes, to_ordered(value)));
}

__device__ __forceinline__ int warp_inclusive_scan(int value) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const int before = __shfl_up_sync(kAllLanes, value, step);
    if (lane_id() >= step) value += before;
  }
  return value;
}

// Gives lane w the value that `writer` of warp w holds, and `identity` past the last warp.
template <class T>
__device__ __forceinline__ T gather_warps(T value, int writer, T identity, void* scratch) {
  T* slots = static_cast<T*>(scratch);
  if (lane_id() == writer) slots[warp_id()] = value;
  __syncthreads();
  const T gathered = lane_id() < block_threads() / kWarpSize ? slots[lane_id()] : identity;
  __syncthreads();  // the scratch is free again
  return gathered;
}

__device__ __forceinline__ float block_sum(float value, void* scratch) {
  return warp_sum(gather_warps(warp_sum(value), 0, 0.0F, scratch));
}

__device__ __forceinline__ float block_max(float value, void* scratch) {
  return warp_max(gather_warps(warp_max(value), 0, -INFINITY, scratch));
}

struct Prefix {
  int before;  // the sum over lower threads
  int total;
};

__device__ __forceinline__ Prefix block_scan(int value, void* scratch) {
  const int through = warp_inclusive_scan(value);
  const auto of_warp = static_cast<unsigned>(gather_warps(through, kWarpSize - 1, 0, scratch));
  const unsigned earlier = __reduce_add_sync(kAllLanes, lane_id() < warp_id() ? of_warp : 0U);
  return {static_cast<int>(earlier) + through - value,
          static_cast<int>(__reduce_add_sync(kAllLanes, of_warp))};
}

}  // namespace moe::kernels::MOE_BACKEND

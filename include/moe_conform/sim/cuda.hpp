// CUDA's device-side names, for a host compiler. It needs no toolkit.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "moe_conform/sim/half.hpp"
#include "moe_conform/sim/math.hpp"
#include "moe_conform/sim/thread.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are CUDA's.
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another, so each finds what the last one left.
#define __shared__ static

using dim3 = moe::sim::Extent;
inline const moe::sim::Index& threadIdx = moe::sim::current.thread;
inline const moe::sim::Index& blockIdx = moe::sim::current.block;
inline const dim3& blockDim = moe::sim::current.block_extent;
inline const dim3& gridDim = moe::sim::current.grid_extent;

inline constexpr int warpSize = 32;

namespace moe::sim {
template <class T>
struct alignas(2 * sizeof(T)) Vector2 {
  T x, y;
};
template <class T>
struct alignas(4 * sizeof(T)) Vector4 {
  T x, y, z, w;
};
}  // namespace moe::sim

using float2 = moe::sim::Vector2<float>;
using float4 = moe::sim::Vector4<float>;
using int2 = moe::sim::Vector2<int>;
using int4 = moe::sim::Vector4<int>;
using uint2 = moe::sim::Vector2<unsigned>;
using uint4 = moe::sim::Vector4<unsigned>;

inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline int2 make_int2(int x, int y) { return {x, y}; }
inline int4 make_int4(int x, int y, int z, int w) { return {x, y, z, w}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

using __half2 = moe::sim::Vector2<__half>;
using half2 = __half2;
using __nv_bfloat162 = moe::sim::Vector2<__nv_bfloat16>;
using nv_bfloat162 = __nv_bfloat162;

inline float2 __half22float2(__half2 pair) { return {pair.x, pair.y}; }
inline float2 __bfloat1622float2(__nv_bfloat162 pair) { return {pair.x, pair.y}; }
inline __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) { return {x, y}; }

template <class T>
T __ldg(const T* address) {
  return *address;
}

// ---- Atomics: a thread is never interrupted between two waits ----

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, *address + value);
}

template <class T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, *address | value);
}

template <class T>
T atomicSub(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, *address - value);
}

template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, T{max(*address, value)});
}

template <class T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, T{min(*address, value)});
}

template <class T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, value);
}

template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return *address == expected ? atomicExch(address, value) : *address;
}

inline void __threadfence() {}
inline void __threadfence_block() {}

// ---- Barriers and warp collectives ----

#define MOE_SIM_SITE moe::sim::Site site = moe::sim::Site::here()

inline void __syncthreads(MOE_SIM_SITE) { moe::sim::block_barrier(site); }

inline int __syncthreads_count(int predicate, MOE_SIM_SITE) {
  __shared__ int count;
  __syncthreads(site);  // all have read the last count
  count = 0;
  __syncthreads(site);
  count += predicate != 0 ? 1 : 0;
  __syncthreads(site);
  return count;
}

inline int __syncthreads_or(int predicate, MOE_SIM_SITE) {
  return __syncthreads_count(predicate, site) != 0;
}

inline int __syncthreads_and(int predicate, MOE_SIM_SITE) {
  return __syncthreads_count(predicate == 0, site) == 0;
}

namespace moe::sim {

template <class Result, class T>
Result exchange(Collective kind, unsigned mask, T value, int source, Site site) {
  static_assert(sizeof(T) <= sizeof(uint64_t) && sizeof(Result) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = warp_collective(kind, mask, bits, source, site);
  Result result;
  std::memcpy(&result, &bits, sizeof(Result));
  return result;
}

}  // namespace moe::sim

inline void __syncwarp(unsigned mask = ~0U, MOE_SIM_SITE) {
  moe::sim::warp_collective(moe::sim::Collective::kSync, mask, 0, 0, site);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, MOE_SIM_SITE) {
  const int from = (moe::sim::current.lane & -width) | (source & (width - 1));
  return moe::sim::exchange<T>(moe::sim::Collective::kShuffle, mask, value, from, site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = 32, MOE_SIM_SITE) {
  const int lane = moe::sim::current.lane;
  const int from = lane ^ (lane_mask & 31);
  return __shfl_sync(mask, value, from > (lane | (width - 1)) ? lane : from, 32, site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, MOE_SIM_SITE) {
  const int lane = moe::sim::current.lane;
  const int from = lane - static_cast<int>(delta & 31U);
  return __shfl_sync(mask, value, from < (lane & -width) ? lane : from, 32, site);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, MOE_SIM_SITE) {
  const int lane = moe::sim::current.lane;
  const int from = lane + static_cast<int>(delta & 31U);
  return __shfl_sync(mask, value, from > (lane | (width - 1)) ? lane : from, 32, site);
}

inline unsigned __ballot_sync(unsigned mask, int predicate, MOE_SIM_SITE) {
  return moe::sim::exchange<unsigned>(moe::sim::Collective::kBallot, mask, predicate != 0, 0, site);
}

inline int __any_sync(unsigned mask, int predicate, MOE_SIM_SITE) {
  return __ballot_sync(mask, predicate, site) != 0;
}

inline int __all_sync(unsigned mask, int predicate, MOE_SIM_SITE) {
  return __ballot_sync(mask, predicate == 0, site) == 0;
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value, MOE_SIM_SITE) {
  return moe::sim::exchange<unsigned>(moe::sim::Collective::kMatchAny, mask, value, 0, site);
}

// Only the unsigned forms: the deleted ones stop an int from converting and comparing wrongly.
inline unsigned __reduce_max_sync(unsigned mask, unsigned value, MOE_SIM_SITE) {
  return moe::sim::exchange<unsigned>(moe::sim::Collective::kMax, mask, value, 0, site);
}
inline unsigned __reduce_min_sync(unsigned mask, unsigned value, MOE_SIM_SITE) {
  return moe::sim::exchange<unsigned>(moe::sim::Collective::kMin, mask, value, 0, site);
}
inline unsigned __reduce_add_sync(unsigned mask, unsigned value, MOE_SIM_SITE) {
  return moe::sim::exchange<unsigned>(moe::sim::Collective::kAdd, mask, value, 0, site);
}
int __reduce_max_sync(unsigned, int) = delete;
int __reduce_min_sync(unsigned, int) = delete;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

// CUDA's device-side names, for a host compiler. It needs no toolkit.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <utility>

#include "moe_conform/sim/thread.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are CUDA's.
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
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

template <class T>
T __ldg(const T* address) {
  return *address;
}

// ---- Numbers ----

using std::max;
using std::min;

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(unsigned bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }

// As on a GPU, the product is rounded before the power is taken. glibc owns the name __expf.
inline float moe_sim_expf(float x) { return std::exp2(x * std::numbers::log2e_v<float>); }
#define __expf moe_sim_expf

inline float __fdividef(float x, float y) { return std::fabs(y) > 0x1p126F ? x * 0 : x * (1 / y); }

struct __half {
  uint16_t bits;
};
struct __nv_bfloat16 {
  uint16_t bits;
};

inline float __half2float(__half value) {
  const unsigned sign = (value.bits & 0x8000U) << 16U;
  const unsigned rest = (value.bits & 0x7FFFU) << 13U;
  if (rest >= 0x7C00U << 13U) return __uint_as_float(sign | 0x7F800000U | rest);
  return __uint_as_float(sign | rest) * 0x1p112F;
}

inline float __bfloat162float(__nv_bfloat16 value) {
  return __uint_as_float(unsigned{value.bits} << 16U);
}

inline __half __float2half_rn(float value) {
  return {std::bit_cast<uint16_t>(static_cast<_Float16>(value))};
}

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  const unsigned bits = __float_as_uint(value);
  return {static_cast<uint16_t>(std::isnan(value) ? 0x7FFFU
                                                  : (bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U)};
}

inline __half __float2half(float value) { return __float2half_rn(value); }
inline __nv_bfloat16 __float2bfloat16(float value) { return __float2bfloat16_rn(value); }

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

// ---- Barriers and warp collectives ----

#define MOE_SIM_SITE moe::sim::Site site = moe::sim::Site::here()

inline void __syncthreads(MOE_SIM_SITE) { moe::sim::block_barrier(site); }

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

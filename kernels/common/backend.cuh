// All that differs between the GPU build and the simulated one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "moe_conform/plugin.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define MOE_BACKEND gpu
#else
#include "kernels/sim/cuda.hpp"
#include "kernels/sim/runtime.hpp"
#define MOE_BACKEND simulated
#endif

namespace moe::kernels::MOE_BACKEND {

struct LaunchConfig {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
};

inline void check(const char* error) {
  if (error != nullptr) throw std::runtime_error(error);
}

#ifdef __CUDACC__

inline constexpr const char* kBackendName = "cuda";

const moe_runtime& runtime();

template <class... Parameters, class... Arguments>
const char* enqueue(void* stream, const LaunchConfig& config, void (*kernel)(Parameters...),
                    Arguments... arguments) {
  kernel<<<static_cast<unsigned>(config.blocks), config.threads, config.shared_bytes,
           static_cast<cudaStream_t>(stream)>>>(arguments...);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

// A vector access, such as a uint4. The address must be aligned to its size.
template <class Vector>
__device__ __forceinline__ Vector load_vector(const void* address) {
  return __ldg(static_cast<const Vector*>(address));
}

template <class Vector>
__device__ __forceinline__ void store_vector(void* address, Vector value) {
  *static_cast<Vector*>(address) = value;
}

#else

inline constexpr const char* kBackendName = "cuda-sim";

using sim::runtime;

template <class... Parameters, class... Arguments>
const char* enqueue(void* stream, const LaunchConfig& config, void (*kernel)(Parameters...),
                    Arguments... arguments) {
  const sim::LaunchShape shape{static_cast<unsigned>(config.blocks),
                               static_cast<unsigned>(config.threads), config.shared_bytes};
  return sim::enqueue_kernel(stream, shape, [=] { kernel(arguments...); });
}

template <class T>
T* shared_memory() {
  return static_cast<T*>(sim::current.shared_memory);
}

template <class Vector>
Vector load_vector(const void* address, MOE_SIM_SITE) {
  if (std::bit_cast<uintptr_t>(address) % sizeof(Vector) != 0) sim::fault("misaligned load", site);
  Vector value;
  std::memcpy(&value, address, sizeof(Vector));
  return value;
}

template <class Vector>
void store_vector(void* address, Vector value, MOE_SIM_SITE) {
  if (std::bit_cast<uintptr_t>(address) % sizeof(Vector) != 0) sim::fault("misaligned store", site);
  std::memcpy(address, &value, sizeof(Vector));
}

#endif

// An empty grid, which CUDA refuses, launches nothing.
template <class... Parameters, class... Arguments>
void launch(void* stream, const LaunchConfig& config, void (*kernel)(Parameters...),
            Arguments... arguments) {
  if (config.blocks > INT32_MAX) check("invalid launch: too many blocks");
  if (config.blocks > 0) check(enqueue(stream, config, kernel, arguments...));
}

}  // namespace moe::kernels::MOE_BACKEND

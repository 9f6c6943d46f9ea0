// Lets one CUDA source build for a GPU with nvcc, and for the simulator with a C++20 compiler.
// docs/plugins.md is the guide.
#pragma once

#include <cstddef>
#include <cstdint>

#include "moe_conform/plugin.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define MOE_BACKEND gpu
#else
#include "moe_conform/sim/cuda.hpp"
#include "moe_conform/sim/device.hpp"
#define MOE_BACKEND simulated
#endif

namespace moe_conform {
// Both builds may be linked into one program.
inline namespace MOE_BACKEND {

struct LaunchConfig {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
};

#ifdef __CUDACC__

// For moe_plugin's `runtime`. On a GPU it is the harness's own.
inline const moe_runtime* plugin_runtime() { return nullptr; }

// Returns the launch error, or nullptr.
template <class... Parameters, class... Arguments>
const char* enqueue(void* stream, const LaunchConfig& config, void (*kernel)(Parameters...),
                    Arguments... arguments) {
  kernel<<<config.grid, config.block, config.shared_bytes, static_cast<cudaStream_t>(stream)>>>(
      arguments...);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

// In place of `extern __shared__`.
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

inline const moe_runtime* plugin_runtime() { return &moe::sim::runtime(); }

template <class... Parameters, class... Arguments>
const char* enqueue(void* stream, const LaunchConfig& config, void (*kernel)(Parameters...),
                    Arguments... arguments) {
  return moe::sim::enqueue_kernel(stream, {config.grid, config.block, config.shared_bytes},
                                  [=] { kernel(arguments...); });
}

template <class T>
T* shared_memory() {
  return static_cast<T*>(moe::sim::current.shared_memory);
}

template <class Vector>
Vector load_vector(const void* address, MOE_SIM_SITE) {
  if (std::bit_cast<uintptr_t>(address) % sizeof(Vector) != 0)
    moe::sim::fault("misaligned load", site);
  Vector value;
  std::memcpy(&value, address, sizeof(Vector));
  return value;
}

template <class Vector>
void store_vector(void* address, Vector value, MOE_SIM_SITE) {
  if (std::bit_cast<uintptr_t>(address) % sizeof(Vector) != 0)
    moe::sim::fault("misaligned store", site);
  std::memcpy(address, &value, sizeof(Vector));
}

#endif

// In place of kernel<<<...>>>, on the call's stream. Returns MOE_OK or MOE_ERROR, as `run` does.
template <class... Parameters, class... Arguments>
int launch(const moe_call* call, const LaunchConfig& config, void (*kernel)(Parameters...),
           Arguments... arguments) {
  const char* error = enqueue(call->stream, config, kernel, arguments...);
  return error == nullptr ? MOE_OK : moe_report(call, MOE_ERROR, error);
}

}  // namespace MOE_BACKEND
}  // namespace moe_conform

// What our kernels add to the public header, for the GPU build and the simulated one.
#pragma once

#include <stdexcept>

#include "moe_conform/kernel.cuh"

namespace moe::kernels::MOE_BACKEND {

using moe_conform::load_vector;
using moe_conform::shared_memory;
using moe_conform::store_vector;

#ifdef __CUDACC__
inline constexpr const char* kBackendName = "cuda";
const moe_runtime& runtime();
#else
inline constexpr const char* kBackendName = "cuda-sim";
using sim::runtime;
#endif

struct LaunchConfig {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
};

inline void check(const char* error) {
  if (error != nullptr) throw std::runtime_error(error);
}

// An empty grid, which CUDA refuses, launches nothing.
template <class... Parameters, class... Arguments>
void launch(void* stream, const LaunchConfig& config, void (*kernel)(Parameters...),
            Arguments... arguments) {
  if (config.blocks > INT32_MAX) check("invalid launch: too many blocks");
  if (config.blocks <= 0) return;
  const moe_conform::LaunchConfig shape{static_cast<unsigned>(config.blocks),
                                        static_cast<unsigned>(config.threads), config.shared_bytes};
  check(moe_conform::enqueue(stream, shape, kernel, arguments...));
}

}  // namespace moe::kernels::MOE_BACKEND

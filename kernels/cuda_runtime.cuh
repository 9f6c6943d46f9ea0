// Shared by the two tables of a real GPU.
#pragma once

#include "kernels/common/backend.cuh"

namespace moe::kernels::gpu {

inline const char* text_of(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

inline cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }

const moe_timer& timer();

}  // namespace moe::kernels::gpu

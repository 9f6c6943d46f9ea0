#pragma once

#include <algorithm>

#include "kernels/common/reduce.cuh"

namespace moe::kernels::MOE_BACKEND {

// The sort keys of 4096 columns, and one more word for each, just fill 48 KiB of shared memory.
inline constexpr int kMaxBlockColumns = 4096;

// How many sort keys to make room for. At least 32, since reductions use that memory as scratch.
__host__ __device__ constexpr int sort_slots(int columns) {
  return next_power_of_two(columns < kWarpSize ? kWarpSize : columns);
}

// One block for each row. Its shared memory has sort_slots sort keys, then as many 4-byte words.
inline LaunchConfig sorting_launch(int64_t rows, int columns) {
  const int slots = sort_slots(columns);
  return {rows, std::clamp(slots / 2, kWarpSize, 256), (sizeof(uint64_t) + sizeof(float)) * slots};
}

// Fills `keys` with sort_key(ordered(i), i) for i < count, and sorts them in descending order with
// a bitonic network. The whole block calls it, and may read the result at once.
template <class Ordered>
__device__ __forceinline__ void block_sort(uint64_t* keys, int count, Ordered ordered) {
  const int slots = next_power_of_two(count);
  for (int i = thread_id(); i < slots; i += block_threads()) {
    keys[i] = sort_key(i < count ? ordered(i) : kExcluded, i);
  }
  __syncthreads();
  for (int run = 2; run <= slots; run *= 2) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      for (int pair = thread_id(); pair < slots / 2; pair += block_threads()) {
        const int low = 2 * pair - (pair & (distance - 1));
        const uint64_t first = keys[low];
        const uint64_t second = keys[low + distance];
        if ((first < second) == ((low & run) == 0)) {
          keys[low] = second;
          keys[low + distance] = first;
        }
      }
      __syncthreads();
    }
  }
}

}  // namespace moe::kernels::MOE_BACKEND

// A row of up to 8 values, held in the registers of one thread.
#pragma once

#include "kernels/common/softmax.cuh"
#include "kernels/common/view.cuh"

namespace moe::kernels::MOE_BACKEND {

inline constexpr int kMaxThreadColumns = 8;
inline constexpr int kThreadRowsPerBlock = 128;
inline constexpr int kLeastThreadRowBlocks = 4;  // or the compiler spills, to fit in more

// Such a row would leave 30 lanes of a warp idle. That matters once the rows fill the device.
inline bool suits_thread_rows(int64_t rows, int columns) {
  return columns <= kMaxThreadColumns && rows > 4096;
}

inline LaunchConfig thread_row_launch(int64_t rows) {
  return {divide_up(rows, kThreadRowsPerBlock), kThreadRowsPerBlock};
}

// Places past the row's end hold -inf.
__device__ __forceinline__ Softmax thread_softmax(const float (&logits)[kMaxThreadColumns]) {
  Softmax softmax{-INFINITY};
#pragma unroll
  for (const float logit : logits) softmax.largest = fmaxf(softmax.largest, logit);
  float sum = 0;
#pragma unroll
  for (const float logit : logits) sum += softmax.numerator(logit);
  softmax.inverse_sum = __fdividef(1, sum);
  return softmax;
}

// Each column's place in descending order of the keys, the lower column first among equals.
__device__ __forceinline__ void thread_places(const unsigned (&keys)[kMaxThreadColumns],
                                              int (&places)[kMaxThreadColumns]) {
#pragma unroll
  for (int i = 0; i < kMaxThreadColumns; ++i) {
    places[i] = 0;
#pragma unroll
    for (int j = 0; j < kMaxThreadColumns; ++j) {
      places[i] += sort_key(keys[j], j) > sort_key(keys[i], i) ? 1 : 0;
    }
  }
}

}  // namespace moe::kernels::MOE_BACKEND

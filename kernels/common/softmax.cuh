#pragma once

#include "kernels/common/reduce.cuh"

namespace moe::kernels::MOE_BACKEND {

// What turns one logit of a row into its probability.
struct Softmax {
  float largest = 0;
  float inverse_sum = 1;

  __device__ __forceinline__ float numerator(float z) const { return __expf(z - largest); }
  __device__ __forceinline__ float operator()(float z) const { return numerator(z) * inverse_sum; }
  __device__ __forceinline__ float log_sum_exp() const { return largest - logf(inverse_sum); }
};

// For a row that a whole block shares. `logit` gives the value of a column.
template <class Logit>
__device__ __forceinline__ Softmax block_softmax(int columns, Logit logit, void* scratch) {
  float largest = -INFINITY;
  for (int e = thread_id(); e < columns; e += block_threads()) largest = fmaxf(largest, logit(e));
  Softmax softmax{block_max(largest, scratch)};
  float sum = 0;
  for (int e = thread_id(); e < columns; e += block_threads()) sum += softmax.numerator(logit(e));
  softmax.inverse_sum = __fdividef(1, block_sum(sum, scratch));
  return softmax;
}

}  // namespace moe::kernels::MOE_BACKEND

#pragma once

#include "kernels/common/softmax.cuh"
#include "kernels/common/view.cuh"

namespace moe::kernels::MOE_BACKEND {

enum class Scoring : uint8_t { kSoftmax, kSigmoid, kIdentity };

// The kernels always sort their results and break ties by the lower index, which is legal whatever
// the case asks for.
struct Topk {
  View<Floats> logits;
  View<Floats> bias;
  int64_t tokens;
  int experts;
  int k;
  Scoring scoring;
  float softcap;
  bool renormalize;
  float renormalize_eps;
  float scale;
  int groups;
  int top_groups;
  bool group_by_max;
  int32_t* ids;
  float* weights;

  __host__ __device__ bool limits_groups() const { return top_groups < groups; }

  __device__ __forceinline__ float cap(float logit) const {
    return softcap > 0 ? softcap * tanhf(logit / softcap) : logit;
  }

  // After the softcap.
  __device__ __forceinline__ float logit(int64_t token, int expert) const {
    return cap(load_real(logits, token, expert));
  }

  __device__ __forceinline__ float score(float z, const Softmax& softmax) const {
    if (scoring == Scoring::kSoftmax) return softmax(z);
    return scoring == Scoring::kSigmoid ? __fdividef(1, 1 + __expf(-z)) : z;
  }

  __device__ __forceinline__ float weight(float score, float chosen_sum) const {
    if (!renormalize) return score * scale;
    return chosen_sum > 0 ? score / (chosen_sum + renormalize_eps) * scale : 0.0F;
  }

  // Replaces the logits of a WarpRow by their scores.
  template <class Row>
  __device__ __forceinline__ Softmax score_row(float (&values)[Row::kValues]) const {
    if (softcap > 0) {
#pragma unroll
      for (float& value : values) value = cap(value);
    }
    if (scoring == Scoring::kSoftmax) return Row::softmax(values, experts);
#pragma unroll
    for (float& value : values) value = score(value, {});
    return {};
  }

  // For a row that a block shares.
  __device__ __forceinline__ Softmax softmax_in_block(int64_t token, void* scratch) const {
    if (scoring != Scoring::kSoftmax) return {};
    return block_softmax(experts, [&](int expert) { return logit(token, expert); }, scratch);
  }
};

// The two largest keys of a group.
struct TopTwo {
  float first = -INFINITY;
  float second = -INFINITY;

  __device__ __forceinline__ void add(float key) {
    second = fmaxf(second, fminf(first, key));
    first = fmaxf(first, key);
  }
  __device__ __forceinline__ unsigned group_key(bool by_max) const {
    return to_ordered(by_max ? first : first + second);
  }
};

void launch_topk_in_thread(void* stream, const Topk& problem);
void launch_topk_in_warp(void* stream, const Topk& problem);
void launch_topk_in_block(void* stream, const Topk& problem);

// The first half of the unfused path: all scores, as a packed matrix.
void launch_scores(void* stream, const Topk& problem, float* scores);

}  // namespace moe::kernels::MOE_BACKEND

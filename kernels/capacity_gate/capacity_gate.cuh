#pragma once

#include "kernels/common/route_order.cuh"
#include "kernels/common/view.cuh"

namespace moe::kernels::MOE_BACKEND {

enum class Weighting : uint8_t { kLogit, kSoftmax, kSelectedSoftmax, kKeptSoftmax };
enum class AuxLoss : uint8_t { kAllRoutes, kFirstChoice, kKept };

struct Gate {
  View<Floats> logits;  // the input, or the projection's result
  View<Floats> noise;
  View<Floats> draw;
  View<Integers> mask;
  int tokens;
  int experts;
  int k;
  Weighting weighting;
  AuxLoss aux_kind;
  float noise_eps;
  int64_t capacity;  // -1 for none

  int32_t* ids;  // the chosen experts; `launch_drop` sets those of dropped routes to -1
  float* weights;
  float* logit_scores;   // [tokens, experts], only under the weighting `logit`
  float* probabilities;  // [tokens, experts]
  float* log_sum_exp;    // [tokens]
  int32_t* loss_counts;  // [experts]: the routes that the auxiliary loss counts
  int64_t* capacity_output;
  float* aux_loss;
  float* z_loss;

  __device__ __forceinline__ bool is_unmasked(int64_t token) const {
    return !mask.present || load_integer(mask, 0, token) != 0;
  }
};

// Decides which routes stay when an expert has more than its capacity.
struct DropPlan {
  bool can_overflow;
  RouteOrder order;
  // Set only under a capacity that ranks share: how many routes to each expert this rank may keep.
  int32_t* quotas;
  int32_t* requests;  // [ranks, local experts]; then the grants
  // Set only when the largest weights stay: the smallest sort key that each expert keeps.
  uint64_t* thresholds;
  uint64_t* queued_keys;  // [routes], grouped by expert
  int32_t* offsets;       // [experts + 1]
};

struct Projection {
  View<Floats> x;
  View<Floats> weight;
  View<Floats> bias;
  int tokens;
  int experts;
  int64_t width;
  float* logits;
};

// In the order in which they run.
void launch_projection(void* stream, const Projection& projection);
void launch_route(void* stream, const Gate& gate);
void share_capacity(const moe_call& call, const Gate& gate, const DropPlan& drops);
void launch_thresholds(void* stream, const Gate& gate, const DropPlan& drops);
void launch_drop(void* stream, const Gate& gate, const DropPlan& drops);

inline constexpr int kMaxLossBlocks = 256;
struct LossSums {
  float aux;
  float z;
  float tokens;  // those that are not masked
};
void launch_losses(void* stream, const Gate& gate, LossSums* partial_sums);

}  // namespace moe::kernels::MOE_BACKEND

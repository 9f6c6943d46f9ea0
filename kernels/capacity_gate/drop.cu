// Applies the capacity and the draw, counts routes for the loss, and finishes the weights.
#include "kernels/capacity_gate/capacity_gate.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kDropThreads = 128;
constexpr float kMinKeptSum = 0x1p-23F;

__device__ __forceinline__ bool is_kept(const Gate& g, const DropPlan& d, int token, int slot,
                                        int expert, float weight) {
  const int route = token * g.k + slot;
  if (g.draw.present && slot == 1 && 2 * weight < load_real(g.draw, 0, token)) return false;
  if (!d.can_overflow) return true;
  if (d.thresholds != nullptr) return sort_key(to_ordered(weight), route) >= d.thresholds[expert];
  return d.order.position(route, expert) < (d.quotas != nullptr ? d.quotas[expert] : g.capacity);
}

// Lanes with the same expert share one atomic, and -1 is not counted. The sums are integers, so the
// order of the atomics does not matter.
__device__ __forceinline__ void count_in_warp(int32_t* counts, int expert) {
  const unsigned lanes = __match_any_sync(kAllLanes, expert);
  if (expert >= 0 && lane_id() == __ffs(lanes) - 1) atomicAdd(&counts[expert], __popc(lanes));
}

// One team of lanes for each token.
__global__ void __launch_bounds__(kDropThreads, 4) drop_routes(const Gate g, const DropPlan d) {
  const int team = team_for(g.k);
  const int member = lane_id() % team;
  const int64_t token = global_thread() / team;
  const bool has_token = token < g.tokens;
  float kept_sum = 0;
  for (int first = 0; first < g.k; first += team) {
    const int slot = first + member;
    const int64_t route = token * g.k + slot;
    const int expert = has_token && slot < g.k ? g.ids[route] : -1;
    const bool kept =
        expert >= 0 && is_kept(g, d, static_cast<int>(token), slot, expert, g.weights[route]);
    if (kept) {
      kept_sum += g.weights[route];
    } else if (expert >= 0) {
      g.ids[route] = -1;
    }
    const bool counted =
        g.aux_kind == AuxLoss::kKept ? kept : g.aux_kind == AuxLoss::kAllRoutes || slot == 0;
    count_in_warp(g.loss_counts, counted ? expert : -1);
  }
  if (g.weighting != Weighting::kKeptSoftmax) return;
  const float divisor = fmaxf(team_sum(kept_sum, team), kMinKeptSum);
  for (int slot = member; has_token && slot < g.k; slot += team) {
    const int64_t route = token * g.k + slot;
    g.weights[route] = g.ids[route] >= 0 ? g.weights[route] / divisor : 0.0F;
  }
}

}  // namespace

void launch_drop(void* stream, const Gate& gate, const DropPlan& drops) {
  launch(stream, thread_per_item(int64_t{gate.tokens} * team_for(gate.k), kDropThreads),
         drop_routes, gate, drops);
}

}  // namespace moe::kernels::MOE_BACKEND

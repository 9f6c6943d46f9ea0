// Both losses, as a two-stage sum in a fixed order. The auxiliary loss is a multiple of the sum
// over tokens and experts of p * count, so it needs no sums by column.
#include <algorithm>

#include "kernels/capacity_gate/capacity_gate.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kLossThreads = 128;
constexpr int kTokensPerTeam = 4;  // or more, once the grid has kMaxLossBlocks blocks

__device__ __forceinline__ LossSums sum_in_block(const LossSums& sums) {
  void* scratch = shared_memory<float>();
  const float aux = block_sum(sums.aux, scratch);
  const float z = block_sum(sums.z, scratch);
  return {aux, z, block_sum(sums.tokens, scratch)};
}

__global__ void __launch_bounds__(kLossThreads) sum_tokens(const Gate g, LossSums* partial_sums) {
  const int team = team_for(g.experts);
  const int member = lane_id() % team;
  const int64_t teams = int64_t{gridDim.x} * kLossThreads / team;
  LossSums sums{};
  for (int64_t token = global_thread() / team; token < g.tokens; token += teams) {
    if (!g.is_unmasked(token)) continue;
    for (int e = member; e < g.experts; e += team) {
      sums.aux += g.probabilities[token * g.experts + e] * static_cast<float>(g.loss_counts[e]);
    }
    if (member == 0) {
      sums.z += g.log_sum_exp[token] * g.log_sum_exp[token];
      sums.tokens += 1;
    }
  }
  sums = sum_in_block(sums);
  if (thread_id() == 0) partial_sums[blockIdx.x] = sums;
}

__global__ void __launch_bounds__(kLossThreads)
    finish_losses(const Gate g, const LossSums* partial_sums, int blocks) {
  LossSums sums{};
  for (int block = thread_id(); block < blocks; block += kLossThreads) {
    const LossSums part = partial_sums[block];
    sums = {sums.aux + part.aux, sums.z + part.z, sums.tokens + part.tokens};
  }
  sums = sum_in_block(sums);
  float routes = 0;
  for (int e = thread_id(); e < g.experts; e += kLossThreads) {
    routes += static_cast<float>(g.loss_counts[e]);
  }
  routes = block_sum(routes, shared_memory<float>());
  if (thread_id() != 0) return;
  const float rows = g.aux_kind == AuxLoss::kKept ? routes : sums.tokens;
  *g.aux_loss = routes > 0 ? sums.aux / routes / rows * static_cast<float>(g.experts) : 0.0F;
  *g.z_loss = sums.tokens > 0 ? sums.z / sums.tokens : 0.0F;
  *g.capacity_output = g.capacity;
}

}  // namespace

void launch_losses(void* stream, const Gate& gate, LossSums* partial_sums) {
  const int64_t threads = divide_up(gate.tokens, kTokensPerTeam) * team_for(gate.experts);
  const auto blocks =
      static_cast<int>(std::min<int64_t>(divide_up(threads, kLossThreads), kMaxLossBlocks));
  launch(stream, {blocks, kLossThreads, kScratchBytes}, sum_tokens, gate, partial_sums);
  launch(stream, {1, kLossThreads, kScratchBytes}, finish_losses, gate, partial_sums, blocks);
}

}  // namespace moe::kernels::MOE_BACKEND

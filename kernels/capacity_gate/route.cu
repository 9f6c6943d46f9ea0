// Noise, softmax, selection and weights, in one pass over each row.
#include "kernels/capacity_gate/capacity_gate.cuh"
#include "kernels/common/block_sort.cuh"
#include "kernels/common/thread_row.cuh"
#include "kernels/common/warp_row.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

__device__ __forceinline__ float jitter(const Gate& g, float noise) {
  return 1 - g.noise_eps + 2 * g.noise_eps * noise;
}

// Adding 0 turns -0 into 0.
__device__ __forceinline__ float noisy_logit(const Gate& g, int64_t token, int expert) {
  return load_real(g.logits, token, expert) +
         (g.noise.present ? jitter(g, load_real(g.noise, token, expert)) : 0.0F);
}

__device__ __forceinline__ void write_scores(const Gate& g, int64_t token, int expert, float z,
                                             const Softmax& softmax) {
  if (g.logit_scores != nullptr) g.logit_scores[token * g.experts + expert] = z;
  g.probabilities[token * g.experts + expert] = softmax(z);
}

// A sort key holds `z` exactly, so a weight has the same bits as its entry in `scores`.
__device__ __forceinline__ void write_route(const Gate& g, int64_t token, int slot, int expert,
                                            float z, const Softmax& softmax, float chosen_sum) {
  float weight = g.weighting == Weighting::kLogit ? z : softmax(z);
  if (g.weighting == Weighting::kSelectedSoftmax) weight /= chosen_sum;
  const bool unmasked = g.is_unmasked(token);
  g.ids[token * g.k + slot] = unmasked ? expert : -1;
  g.weights[token * g.k + slot] = unmasked ? weight : 0.0F;
}

// The routing kernels do this too, which saves a separate launch.
__device__ __forceinline__ void clear_loss_counts(const Gate& g) {
  for (int e = thread_id(); blockIdx.x == 0 && e < g.experts; e += block_threads())
    g.loss_counts[e] = 0;
}

__global__ void __launch_bounds__(kThreadRowsPerBlock, kMinThreadRowBlocks)
    route_in_thread(const Gate g) {
  clear_loss_counts(g);
  const int64_t token = global_thread();
  if (token >= g.tokens) return;

  float z[kMaxThreadColumns];
  unsigned keys[kMaxThreadColumns];
#pragma unroll
  for (int e = 0; e < kMaxThreadColumns; ++e) {
    z[e] = e < g.experts ? noisy_logit(g, token, e) : -INFINITY;
    keys[e] = e < g.experts ? to_ordered(z[e]) : kExcluded;
  }
  const Softmax softmax = thread_softmax(z);
  g.log_sum_exp[token] = softmax.log_sum_exp();

  int slots[kMaxThreadColumns];
  thread_ranks(keys, slots);
  float sum = 0;
#pragma unroll
  for (int e = 0; e < kMaxThreadColumns; ++e) sum += slots[e] < g.k ? softmax(z[e]) : 0.0F;
#pragma unroll
  for (int e = 0; e < kMaxThreadColumns; ++e) {
    if (e < g.experts) write_scores(g, token, e, z[e], softmax);
    if (slots[e] < g.k) write_route(g, token, slots[e], e, z[e], softmax, sum);
  }
}

// Without the second bound, the compiler spills the widest rows to fit in more blocks.
template <class Row>
__global__ void __launch_bounds__(kWarpRowThreads, Row::kValues > 16 ? 2 : 4)
    route_in_warp(const Gate g) {
  clear_loss_counts(g);
  const int64_t token = global_warp();
  if (token >= g.tokens) return;

  float values[Row::kValues];
  float noise[Row::kValues];
  Row::load(g.logits, token, g.experts, values);
  if (g.noise.present) Row::load(g.noise, token, g.experts, noise);
#pragma unroll
  for (int i = 0; i < Row::kValues; ++i) {
    values[i] += g.noise.present ? jitter(g, noise[i]) : 0.0F;  // adding 0 turns -0 into 0
  }
  unsigned keys[Row::kValues];
  Row::to_keys(values, g.experts, keys);
  if (g.logit_scores != nullptr) Row::store(values, g.experts, g.logit_scores + token * g.experts);
  const Softmax softmax = Row::softmax(values, g.experts);
  Row::store(values, g.experts, g.probabilities + token * g.experts);
  if (lane_id() == 0) g.log_sum_exp[token] = softmax.log_sum_exp();

  const Slot slot = Row::select(keys, g.k);
  const bool has_slot = lane_id() < g.k;
  const float z = from_ordered(slot.key);
  const float sum = g.weighting == Weighting::kSelectedSoftmax
                        ? team_sum(has_slot ? softmax(z) : 0.0F, team_for(g.k))
                        : 1.0F;
  if (has_slot) write_route(g, token, lane_id(), slot.column, z, softmax, sum);
}

__global__ void route_in_block(const Gate g) {
  clear_loss_counts(g);
  const int64_t token = blockIdx.x;
  auto* sorted = shared_memory<uint64_t>();
  auto* z = reinterpret_cast<float*>(sorted + sort_slots(g.experts));

  // Until the sort, each thread reads only the entries that it wrote.
  for (int e = thread_id(); e < g.experts; e += block_threads()) z[e] = noisy_logit(g, token, e);
  const Softmax softmax = block_softmax(g.experts, [&](int e) { return z[e]; }, sorted);
  for (int e = thread_id(); e < g.experts; e += block_threads()) {
    write_scores(g, token, e, z[e], softmax);
  }
  if (thread_id() == 0) g.log_sum_exp[token] = softmax.log_sum_exp();
  block_sort(sorted, g.experts, [&](int e) { return to_ordered(z[e]); });

  float sum = 0;
  if (g.weighting == Weighting::kSelectedSoftmax) {
    for (int slot = thread_id(); slot < g.k; slot += block_threads()) {
      sum += softmax(value_of(sorted[slot]));
    }
    sum = block_sum(sum, z);
  }
  for (int slot = thread_id(); slot < g.k; slot += block_threads()) {
    write_route(g, token, slot, index_of(sorted[slot]), value_of(sorted[slot]), softmax, sum);
  }
}

}  // namespace

void launch_route(void* stream, const Gate& gate) {
  if (gate.tokens == 0) return clear(stream, gate.loss_counts, gate.experts);
  if (suits_thread_rows(gate.tokens, gate.experts)) {
    return launch(stream, thread_per_item(gate.tokens, kThreadRowsPerBlock), route_in_thread, gate);
  }
  if (!suits_warp_rows(gate.experts, gate.k)) {
    return launch(stream, sorting_launch(gate.tokens, gate.experts), route_in_block, gate);
  }
  with_warp_row(gate.logits, gate.experts, [&](auto row) {
    launch(stream, warp_per_item(gate.tokens, kWarpRowThreads), route_in_warp<decltype(row)>, gate);
  });
}

}  // namespace moe::kernels::MOE_BACKEND

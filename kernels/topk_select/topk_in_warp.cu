#include "kernels/common/warp_row.cuh"
#include "kernels/topk_select/topk.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

// A bit for each of the best groups. A team of lanes scores each group from the row's keys.
__device__ __forceinline__ unsigned choose_groups(const Topk& p, const float* keys) {
  const int group_size = p.experts / p.groups;
  const int team = kWarpSize / power_of_two_from(p.groups);
  const int group = lane_id() / team;
  TopTwo best;
  if (group < p.groups) {
    const int rotation = group * team % group_size;  // spreads the teams over the memory banks
    for (int i = lane_id() % team; i < group_size; i += team) {
      const int place = i + rotation;
      best.add(keys[group * group_size + (place < group_size ? place : place - group_size)]);
    }
  }
  for (int step = team / 2; step > 0; step /= 2) {
    const float first = __shfl_xor_sync(kAllLanes, best.first, step);
    const float second = __shfl_xor_sync(kAllLanes, best.second, step);
    best.add(first);
    best.add(second);
  }
  unsigned key = group < p.groups ? best.group_key(p.group_by_max) : kExcluded;
  unsigned chosen = 0;
  for (int round = 0; round < p.top_groups; ++round) {
    const unsigned largest = __reduce_max_sync(kAllLanes, key);
    const unsigned winner =
        __reduce_min_sync(kAllLanes, key == largest ? static_cast<unsigned>(group) : ~0U);
    chosen |= 1U << winner;
    if (static_cast<unsigned>(group) == winner) key = kExcluded;
  }
  return chosen;
}

template <class Row>
__device__ __forceinline__ void exclude_other_groups(const Topk& p,
                                                     const float (&values)[Row::kValues],
                                                     unsigned (&keys)[Row::kValues]) {
  const int first = warp_id() * p.experts;
  float* staged = shared_memory<float>() + first;
  Row::store(values, p.experts, staged);
  __syncwarp();
  const unsigned chosen = choose_groups(p, staged);
  // A product in place of an integer division; the half keeps it exact up to 1024 experts.
  const float groups_per_expert = static_cast<float>(p.groups) / static_cast<float>(p.experts);
#pragma unroll
  for (int i = 0; i < Row::kValues; ++i) {
    const auto group =
        static_cast<unsigned>((static_cast<float>(Row::column(i)) + 0.5F) * groups_per_expert);
    if ((chosen >> group % kWarpSize & 1U) == 0) keys[i] = kExcluded;
  }
}

template <class Row>
__global__ void __launch_bounds__(kRowsPerBlock* kWarpSize) topk_in_warp(const Topk p) {
  const int64_t token = global_warp();
  if (token >= p.tokens) return;

  float values[Row::kValues];
  float bias[Row::kValues] = {};
  Row::load(p.logits, token, p.experts, values);
  if (p.bias.present) Row::load(p.bias, 0, p.experts, bias);
  const Softmax softmax = p.score_row<Row>(values);
#pragma unroll
  for (int i = 0; i < Row::kValues; ++i) values[i] += bias[i];

  unsigned keys[Row::kValues];
  Row::to_keys(values, p.experts, keys);
  if (p.limits_groups()) exclude_other_groups<Row>(p, values, keys);
  const Slot slot = Row::select(keys, p.k);

  // With a bias, scoring the cached logit again is cheaper than keeping every score, and exact.
  const bool has_slot = lane_id() < p.k;
  float score = 0;
  if (has_slot) {
    score = p.bias.present ? p.score(p.z(token, slot.column), softmax) : from_ordered(slot.key);
  }
  const float sum = p.renormalize ? team_sum(score, team_for(p.k)) : 1.0F;
  if (has_slot) {
    p.ids[token * p.k + lane_id()] = slot.column;
    p.weights[token * p.k + lane_id()] = p.weight(score, sum);
  }
}

}  // namespace

bool fits_in_warp(const Topk& problem) {
  return problem.experts <= kMaxWarpColumns && problem.k <= kWarpSize &&
         (!problem.limits_groups() || problem.groups <= kWarpSize);
}

void launch_topk_in_warp(void* stream, const Topk& problem) {
  LaunchConfig config = warp_row_launch(problem.tokens);
  if (problem.limits_groups()) {
    config.shared_bytes = sizeof(float) * kRowsPerBlock * problem.experts;
  }
  with_warp_row(problem.logits, problem.experts,
                [&](auto row) { launch(stream, config, topk_in_warp<decltype(row)>, problem); });
}

}  // namespace moe::kernels::MOE_BACKEND

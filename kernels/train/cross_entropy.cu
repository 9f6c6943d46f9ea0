// Sample counts, softmax cross-entropy with its gradient, and the micro-batches' losses.
#include "kernels/train/train.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kLossThreads = 128;

// A warp for each step and output.
__global__ void count_labels(Training t) {
  if (global_warp() >= int64_t{t.steps} * t.outputs) return;
  t.step = static_cast<int>(global_warp() / t.outputs);
  const auto output = static_cast<int>(global_warp() % t.outputs);
  unsigned count = 0;
  for (int i = lane_id(); i < t.accumulation * t.micro_batch_size; i += kWarpSize) {
    const int row = i % t.micro_batch_size * t.outputs + output;
    count += t.label(i / t.micro_batch_size, row) >= 0 ? 1 : 0;
  }
  count = __reduce_add_sync(kAllLanes, count);
  if (lane_id() == 0) t.counts[global_warp()] = static_cast<int32_t>(count);
}

__device__ __forceinline__ float sample_factor(const Training& t, int output) {
  if (!t.mean) return t.current_scale();
  const auto count = static_cast<float>(t.counts[int64_t{t.step} * t.outputs + output]);
  return t.current_scale() * (t.divisor() / count);
}

// One team of lanes for each row. Teams past the last row must still take part in the shuffles, so
// they run with zero classes.
__global__ void __launch_bounds__(kLossThreads)
    cross_entropy(const Training t, int first_row, int rows, int team) {
  const int64_t team_id = global_thread() / team;
  const int classes = team_id < rows ? t.classes : 0;
  const int member = thread_id() % team;
  const int row = first_row + static_cast<int>(team_id < rows ? team_id : 0);
  float* logits = t.activations + int64_t{row - first_row} * t.classes;

  float largest = -INFINITY;
  for (int c = member; c < classes; c += team) largest = fmaxf(largest, logits[c]);
  largest = team_max(largest, team);
  float sum = 0;
  for (int c = member; c < classes; c += team) sum += expf(logits[c] - largest);
  sum = team_sum(sum, team);

  const Precision model = t.model.precision;
  const int label = t.label(t.micro_step, row);
  const float factor = label >= 0 ? sample_factor(t, row % t.outputs) : 0;
  const int64_t in_step = int64_t{t.micro_step} * t.rows() + row;
  float* probs = t.probs + (int64_t{t.step} * t.accumulation * t.rows() + in_step) * t.classes;
  for (int c = member; c < classes; c += team) {
    const float shifted = logits[c] - largest;
    const float p = expf(shifted) / sum;
    probs[c] = model.round(p);
    if (c == label) t.sample_losses[in_step] = model.round(logf(sum) - shifted);
    logits[c] = label >= 0 ? model.round((c == label ? p - 1 : p) * factor) : 0;
  }
}

// One warp for each micro-batch.
__global__ void reduce_losses(const Training t, int team) {
  if (global_warp() >= t.accumulation) return;
  const auto micro_step = static_cast<int>(global_warp());
  const int64_t index = int64_t{t.step} * t.accumulation + micro_step;
  float total = 0;
  for (int output = 0; output < t.outputs; ++output) {
    float sum = 0;
    unsigned count = 0;
    for (int row = lane_id() * t.outputs + output; row < t.rows(); row += kWarpSize * t.outputs) {
      if (t.label(micro_step, row) < 0) continue;
      sum += t.sample_losses[int64_t{micro_step} * t.rows() + row];
      ++count;
    }
    const auto counted = static_cast<float>(max(__reduce_add_sync(kAllLanes, count), 1U));
    const float loss = t.model.precision.round(team_sum(sum, team) / (t.mean ? counted : 1));
    if (lane_id() == 0) t.losses[index * t.outputs + output] = loss;
    total += loss;
  }
  const float divisor = t.mean ? static_cast<float>(t.accumulation) : 1;
  if (lane_id() == 0) t.scaled_loss[index] = t.model.precision.round(total) / divisor;
}

LaunchConfig loss_launch(int64_t threads) {
  return {divide_up(threads, kLossThreads), threads_for(threads, kLossThreads)};
}

}  // namespace

void launch_count_labels(void* stream, const Training& t) {
  launch(stream, loss_launch(int64_t{t.steps} * t.outputs * kWarpSize), count_labels, t);
}

void launch_cross_entropy(void* stream, const Training& t, int first) {
  const int rows = t.rows_at_once();
  const int team = team_for(t.classes);
  launch(stream, loss_launch(int64_t{rows} * team), cross_entropy, t, first * t.slice_rows(), rows,
         team);
}

void launch_losses(void* stream, const Training& t) {
  launch(stream, loss_launch(int64_t{t.accumulation} * kWarpSize), reduce_losses, t,
         team_for(t.micro_batch_size));
}

}  // namespace moe::kernels::MOE_BACKEND

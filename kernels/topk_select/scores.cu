#include "kernels/common/warp_row.cuh"
#include "kernels/topk_select/topk_select.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kWideRowThreads = 256;

template <class Row>
__global__ void __launch_bounds__(kWarpRowThreads) scores_in_warp(const Topk p, float* scores) {
  const int64_t token = global_warp();
  if (token >= p.tokens) return;
  float values[Row::kValues];
  Row::load(p.logits, token, p.experts, values);
  p.score_row<Row>(values);
  Row::store(values, p.experts, scores + token * p.experts);
}

__global__ void scores_in_block(const Topk p, float* scores) {
  const int64_t token = blockIdx.x;
  const Softmax softmax = p.softmax_in_block(token, shared_memory<float>());
  for (int e = thread_id(); e < p.experts; e += block_threads()) {
    scores[token * p.experts + e] = p.score(p.logit(token, e), softmax);
  }
}

}  // namespace

void launch_scores(void* stream, const Topk& problem, float* scores) {
  if (problem.experts > kMaxWarpColumns) {
    return launch(stream, {problem.tokens, kWideRowThreads, kScratchBytes}, scores_in_block,
                  problem, scores);
  }
  with_warp_row(problem.logits, problem.experts, [&](auto row) {
    launch(stream, warp_per_item(problem.tokens, kWarpRowThreads), scores_in_warp<decltype(row)>,
           problem, scores);
  });
}

}  // namespace moe::kernels::MOE_BACKEND

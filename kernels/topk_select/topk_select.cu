#include "kernels/common/block_sort.cuh"
#include "kernels/common/call.cuh"
#include "kernels/operations.cuh"
#include "kernels/topk_select/topk.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

Topk read_problem(const moe_call& call) {
  const moe_tensor* logits = moe_input(&call, "logits");
  Topk p{};
  p.logits = view_of(logits);
  p.bias = view_of(moe_input(&call, "bias"));
  p.tokens = logits->shape[0];
  p.experts = static_cast<int>(logits->shape[1]);
  p.k = small_integer(call, "k");
  p.scoring = choice<Scoring>(call, "scoring", {"softmax", "sigmoid", "identity"});
  p.softcap = single(call, "softcap");
  p.renormalize = small_integer(call, "renormalize") != 0;
  p.renormalize_eps = single(call, "renormalize_eps");
  p.scale = single(call, "scale");
  p.groups = small_integer(call, "groups");
  p.top_groups = static_cast<int>(moe_integer(&call, "top_groups", p.groups));
  p.group_by_max = moe_is(&call, "group_score", "max") != 0;
  p.ids = output_data<int32_t>(call, "ids");
  p.weights = output_data<float>(call, "weights");
  return p;
}

bool is_fused(const moe_call& call) { return small_integer(call, "fused") != 0; }

}  // namespace

int prepare_topk_select(moe_call& call) {
  const Topk p = read_problem(call);
  if (p.experts > kMaxBlockColumns) return moe_report(&call, MOE_DECLINED, "over 4096 experts");
  call.workspace_bytes = is_fused(call) ? 0 : sizeof(float) * p.tokens * p.experts;
  return MOE_OK;
}

void run_topk_select(const moe_call& call) {
  Topk p = read_problem(call);
  if (!is_fused(call)) {
    auto* scores = static_cast<float*>(call.workspace);
    launch_scores(call.stream, p, scores);
    p.logits = view_of(scores, p.experts);
    p.scoring = Scoring::kIdentity;
    p.softcap = 0;
  }
  if (fits_in_thread(p)) return launch_topk_in_thread(call.stream, p);
  (fits_in_warp(p) ? launch_topk_in_warp : launch_topk_in_block)(call.stream, p);
}

}  // namespace moe::kernels::MOE_BACKEND

#include <algorithm>
#include <cmath>

#include "kernels/capacity_gate/gate.cuh"
#include "kernels/common/block_sort.cuh"
#include "kernels/operations.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

enum class CapacityRule : uint8_t { kPerExpert, kPerBatch, kPerLocalExpert, kFloorPerExpert };

double capacity_from_factor(const moe_call& call, const Gate& g) {
  const double scaled = moe_real(&call, "capacity_factor", 0) * g.tokens;
  switch (choice<CapacityRule>(
      call, "capacity_rule", {"per_expert", "per_batch", "per_local_expert", "floor_per_expert"})) {
    case CapacityRule::kPerExpert:
      return std::ceil(scaled * g.k / g.experts);
    case CapacityRule::kPerBatch:
      return std::ceil(scaled);
    case CapacityRule::kPerLocalExpert:
      return std::ceil(scaled * call.world_size / g.experts);
    default:
      return std::floor(g.k * std::ceil(scaled) / g.experts);
  }
}

int64_t capacity_of(const moe_call& call, const Gate& g) {
  const int64_t capacity = moe_find_attribute(&call, "capacity_factor") != nullptr
                               ? static_cast<int64_t>(capacity_from_factor(call, g))
                               : moe_integer(&call, "capacity", -1);
  return capacity < 0 ? -1 : std::max(capacity, moe_integer(&call, "min_capacity", 0));
}

Gate read_gate(const moe_call& call) {
  const int64_t* shape = moe_output(&call, "scores")->shape;
  Gate g{};
  g.logits = view_of(moe_input(&call, "logits"));
  g.noise = view_of(moe_input(&call, "noise"));
  g.draw = view_of(moe_input(&call, "draw"));
  g.mask = view_of(moe_input(&call, "mask"));
  g.tokens = static_cast<int>(shape[0]);
  g.experts = static_cast<int>(shape[1]);
  g.k = small_integer(call, "k");
  g.weighting = choice<Weighting>(call, "weighting",
                                  {"logit", "softmax", "selected_softmax", "kept_softmax"});
  g.aux_kind = choice<AuxLoss>(call, "aux_loss", {"all_routes", "first_choice", "kept"});
  g.noise_eps = single(call, "noise_eps");
  g.capacity = capacity_of(call, g);
  g.ids = output_data<int32_t>(call, "ids");
  g.weights = output_data<float>(call, "weights");
  g.capacity_output = output_data<int64_t>(call, "capacity");
  g.aux_loss = output_data<float>(call, "aux_loss");
  g.z_loss = output_data<float>(call, "z_loss");
  return g;
}

// Everything that the launches need, with the workspace divided among them.
struct Plan {
  Gate gate;
  Projection projection{};
  Admission admission{};
  LossSums* partial_sums;
  uint64_t workspace_bytes;

  explicit Plan(const moe_call& call) : gate(read_gate(call)) {
    Workspace workspace(call.workspace);
    const int64_t cells = int64_t{gate.tokens} * gate.experts;
    if (const moe_tensor* x = moe_input(&call, "x")) {
      projection = {view_of(x),
                    view_of(moe_input(&call, "weight")),
                    view_of(moe_input(&call, "bias")),
                    gate.tokens,
                    gate.experts,
                    x->shape[1],
                    workspace.take<float>(cells)};
      gate.logits = view_of(projection.logits, gate.experts);
    }
    auto* scores = output_data<float>(call, "scores");
    const bool by_logit = gate.weighting == Weighting::kLogit;
    gate.logit_scores = by_logit ? scores : nullptr;
    gate.probabilities = by_logit ? workspace.take<float>(cells) : scores;
    gate.log_sum_exp = workspace.take<float>(gate.tokens);
    gate.loss_counts = workspace.take<int32_t>(gate.experts);
    partial_sums = workspace.take<LossSums>(kMaxLossBlocks);
    plan_admission(call, workspace);
    workspace_bytes = workspace.used();
  }

  void plan_admission(const moe_call& call, Workspace& workspace) {
    // A token asks an expert at most once. With a shared budget, all ranks must decide alike.
    const bool shared = call.world_size > 1 && small_integer(call, "shared") != 0;
    admission.limited = gate.capacity >= 0 && (shared || gate.capacity < gate.tokens);
    if (!admission.limited) return;
    admission.order = plan_route_order(gate.ids, gate.tokens, gate.k, gate.experts,
                                       moe_is(&call, "drop", "slot") != 0, workspace);
    if (shared) {
      admission.quotas = workspace.take<int32_t>(gate.experts);
      admission.requests = workspace.take<int32_t>(gate.experts);
    }
    if (moe_is(&call, "drop", "weight") == 0) return;
    admission.least_keys = workspace.take<uint64_t>(gate.experts);
    admission.queued_keys = workspace.take<uint64_t>(admission.order.routes());
    admission.offsets = workspace.take<int32_t>(gate.experts + 1);
  }
};

}  // namespace

int prepare_capacity_gate(moe_call& call) {
  for (const char* name : {"capacity", "aux_loss", "z_loss"}) moe_produce(&call, name);
  const int64_t* shape = moe_produce(&call, "scores")->shape;
  if (shape[1] > kMaxBlockColumns) return moe_report(&call, MOE_DECLINED, "over 4096 experts");
  if (shape[0] * small_integer(call, "k") > kMaxRoutes) {
    return moe_report(&call, MOE_DECLINED, "over 2^30 routes");
  }

  call.workspace_bytes = Plan(call).workspace_bytes;
  return MOE_OK;
}

void run_capacity_gate(const moe_call& call) {
  const Plan plan(call);
  if (plan.projection.x.present) launch_projection(call.stream, plan.projection);
  launch_route(call.stream, plan.gate);
  if (plan.admission.limited) launch_route_order(call.stream, plan.admission.order);
  if (plan.admission.quotas != nullptr) share_capacity(call, plan.gate, plan.admission);
  if (plan.admission.least_keys != nullptr) {
    launch_least_keys(call.stream, plan.gate, plan.admission);
  }
  launch_drop(call.stream, plan.gate, plan.admission);
  launch_losses(call.stream, plan.gate, plan.partial_sums);
}

}  // namespace moe::kernels::MOE_BACKEND

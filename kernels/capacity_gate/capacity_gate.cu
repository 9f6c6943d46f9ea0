#include "kernels/capacity_gate/capacity_gate.cuh"

#include <algorithm>
#include <cmath>

#include "kernels/common/block_sort.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

double capacity_from_factor(const moe_call& call, const Gate& g) {
  const double scaled = attribute<double>(call, "capacity_factor") * g.tokens;
  return choice<double>(call, "capacity_rule",
                        {{"per_expert", std::ceil(scaled * g.k / g.experts)},
                         {"per_batch", std::ceil(scaled)},
                         {"per_local_expert", std::ceil(scaled * call.world_size / g.experts)},
                         {"floor_per_expert", std::floor(g.k * std::ceil(scaled) / g.experts)}});
}

int64_t capacity_of(const moe_call& call, const Gate& g) {
  const int64_t capacity = moe_find_attribute(&call, "capacity_factor") != nullptr
                               ? static_cast<int64_t>(capacity_from_factor(call, g))
                               : moe_integer(&call, "capacity", -1);
  return capacity < 0 ? -1 : std::max(capacity, moe_integer(&call, "min_capacity", 0));
}

Gate read_gate(const moe_call& call) {
  const int64_t* shape = moe_output(&call, "scores")->shape;
  if (shape[1] > kMaxBlockColumns) throw Declined("over 4096 experts");
  if (shape[0] * attribute<int>(call, "k") > kMaxRoutes) throw Declined("over 2^30 routes");
  Gate g{};
  g.logits = view_of<Floats>(call, "logits");
  g.noise = view_of<Floats>(call, "noise");
  g.draw = view_of<Floats>(call, "draw");
  g.mask = view_of<Integers>(call, "mask");
  g.tokens = static_cast<int>(shape[0]);
  g.experts = static_cast<int>(shape[1]);
  g.k = attribute<int>(call, "k");
  g.weighting = choice<Weighting>(call, "weighting",
                                  {{"logit", Weighting::kLogit},
                                   {"softmax", Weighting::kSoftmax},
                                   {"selected_softmax", Weighting::kSelectedSoftmax},
                                   {"kept_softmax", Weighting::kKeptSoftmax}});
  g.aux_kind = choice<AuxLoss>(call, "aux_loss",
                               {{"all_routes", AuxLoss::kAllRoutes},
                                {"first_choice", AuxLoss::kFirstChoice},
                                {"kept", AuxLoss::kKept}});
  g.noise_eps = attribute<float>(call, "noise_eps");
  g.capacity = capacity_of(call, g);
  g.ids = output_data<int32_t>(call, "ids");
  g.weights = output_data<float>(call, "weights");
  g.capacity_output = output_data<int64_t>(call, "capacity");
  g.aux_loss = output_data<float>(call, "aux_loss");
  g.z_loss = output_data<float>(call, "z_loss");
  return g;
}

DropPlan plan_drops(const moe_call& call, const Gate& g, Context& context) {
  DropPlan drops{};
  // An expert gets at most one route from each token, so a capacity of `tokens` drops nothing.
  // With a shared capacity, every rank must take part in the exchange.
  const bool shared = call.world_size > 1 && attribute<bool>(call, "shared");
  drops.can_overflow = g.capacity >= 0 && (shared || g.capacity < g.tokens);
  if (!drops.can_overflow) return drops;
  const bool by_slot = attribute_is(call, "drop", "slot");
  drops.order = plan_route_order(g.ids, g.tokens, g.k, g.experts, by_slot, context);
  if (shared) {
    drops.quotas = context.workspace<int32_t>(g.experts);
    drops.requests = context.workspace<int32_t>(g.experts);
  }
  if (attribute_is(call, "drop", "weight")) {
    drops.thresholds = context.workspace<uint64_t>(g.experts);
    drops.queued_keys = context.workspace<uint64_t>(drops.order.routes());
    drops.offsets = context.workspace<int32_t>(g.experts + 1);
  }
  return drops;
}

void run_capacity_gate(const moe_call& call, Context& context) {
  Gate g = read_gate(call);
  const int64_t cells = int64_t{g.tokens} * g.experts;
  Projection projection{};
  if (const moe_tensor* x = moe_input(&call, "x")) {
    projection = {.x = view_of<Floats>(call, "x"),
                  .weight = view_of<Floats>(call, "weight"),
                  .bias = view_of<Floats>(call, "bias"),
                  .tokens = g.tokens,
                  .experts = g.experts,
                  .width = x->shape[1],
                  .logits = context.workspace<float>(cells)};
    g.logits = packed_view(projection.logits, g.experts);
  }
  auto* scores = output_data<float>(call, "scores");
  const bool by_logit = g.weighting == Weighting::kLogit;
  g.logit_scores = by_logit ? scores : nullptr;
  g.probabilities = by_logit ? context.workspace<float>(cells) : scores;
  g.log_sum_exp = context.workspace<float>(g.tokens);
  g.loss_counts = context.workspace<int32_t>(g.experts);
  auto* partial_sums = context.workspace<LossSums>(kMaxLossBlocks);
  const DropPlan drops = plan_drops(call, g, context);
  if (context.preparing) return;

  if (projection.x.present) launch_projection(call.stream, projection);
  launch_route(call.stream, g);
  if (drops.can_overflow) launch_route_order(call.stream, drops.order);
  if (drops.quotas != nullptr) share_capacity(call, g, drops);
  if (drops.thresholds != nullptr) launch_thresholds(call.stream, g, drops);
  launch_drop(call.stream, g, drops);
  launch_losses(call.stream, g, partial_sums);
}

}  // namespace

Operations capacity_gate_operations() { return {{"capacity_gate", run_capacity_gate}}; }

}  // namespace moe::kernels::MOE_BACKEND

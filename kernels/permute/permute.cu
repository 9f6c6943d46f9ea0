// A stable counting sort of the routes, and then one copy of the rows.
#include <algorithm>

#include "kernels/permute/permute.cuh"

#include "kernels/common/copy_rows.cuh"
#include "kernels/operations.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kMapThreads = 256;

__global__ void map_experts(const Permute p) {
  if (global_thread() < p.order.routes())
    p.local_experts[global_thread()] = p.local_expert(static_cast<int>(global_thread()));
}

// Thread i serves route i and expert i, and one of the places that an expert may have to pad.
__global__ void write_maps(const Permute p) {
  const int64_t i = global_thread();
  const int experts = p.order.experts;
  if (i < p.order.routes()) {
    const auto route = static_cast<int>(i);
    const int own = p.order.experts_of_routes[route];
    p.place_route(route, own, own < 0 ? -1 : p.first_rows[own] + p.order.place(route, own));
  }
  if (i <= experts) p.offsets[i] = p.first_rows[i];
  if (i == 0) *p.padded_total = p.first_rows[experts];
  if (i >= int64_t{experts} * (p.align - 1)) return;
  const int64_t expert = i / (p.align - 1);
  const int64_t row = p.first_rows[expert] + p.order.totals[expert] + i % (p.align - 1);
  if (row < p.first_rows[expert + 1]) p.route_of_row[row] = static_cast<int32_t>(p.padding_value);
}

void launch_maps_in_grid(void* stream, const Permute& p) {
  const int64_t routes = p.order.routes();
  if (p.local_experts != nullptr) {
    launch(stream, {divide_up(routes, kMapThreads), kMapThreads}, map_experts, p);
  }
  launch_route_order(stream, p.order);
  launch_offsets(stream, p.order.totals, p.order.experts, p.align, p.first_rows);
  const int64_t threads = std::max(routes, int64_t{p.order.experts} * std::max(p.align - 1, 1) + 1);
  launch(stream, {divide_up(threads, kMapThreads), kMapThreads}, write_maps, p);
}

Permute plan_permute(const moe_call& call, Workspace& workspace) {
  const moe_tensor* ids = moe_input(&call, "ids");
  const auto tokens = static_cast<int>(ids->shape[0]);
  const auto k = static_cast<int>(ids->shape[1]);
  const int experts = small_integer(call, "experts");
  Permute p{};
  p.ids = view_of(ids);
  p.expert_map = view_of(moe_input(&call, "expert_map"));
  const bool ready = !p.expert_map.present && ids->dtype.bits == 32 && ids->strides[0] == k &&
                     ids->strides[1] == 1;
  if (!ready) p.local_experts = workspace.take<int32_t>(int64_t{tokens} * k);
  p.order = plan_route_order(ready ? static_cast<const int32_t*>(p.ids.data) : p.local_experts,
                             tokens, k, experts, false, workspace);
  p.first_rows = workspace.take<int32_t>(experts + 1);
  p.align = small_integer(call, "align");
  p.padding_value = moe_integer(&call, "padding_value", -1);
  p.route_of_row = output_data<int32_t>(call, "route_of_row");
  p.row_of_route = output_data<int32_t>(call, "row_of_route");
  p.expert_of_block = output_data<int32_t>(call, "expert_of_block");
  p.offsets = output_data<int64_t>(call, "offsets");
  p.padded_total = output_data<int64_t>(call, "padded_total");
  return p;
}

}  // namespace

int prepare_permute(moe_call& call) {
  for (const char* name : {"offsets", "row_of_route", "expert_of_block", "padded_total"}) {
    moe_produce(&call, name);
  }
  if (moe_output(&call, "route_of_row")->shape[0] > kMaxRoutes ||
      moe_integer(&call, "padding_value", -1) > INT32_MAX) {
    return moe_report(&call, MOE_DECLINED, "over 2^30 rows, or a padding value past int32");
  }
  Workspace workspace(nullptr);
  plan_permute(call, workspace);
  call.workspace_bytes = workspace.used();
  return MOE_OK;
}

void run_permute(const moe_call& call) {
  Workspace workspace(call.workspace);
  const Permute p = plan_permute(call, workspace);
  (fits_in_block(p) ? launch_maps_in_block : launch_maps_in_grid)(call.stream, p);
  if (const moe_tensor* x = moe_input(&call, "x")) {
    launch_copy_rows(call.stream, *x, p.row_of_route, p.order.k, output_data<void>(call, "rows"));
  }
}

}  // namespace moe::kernels::MOE_BACKEND

// A stable counting sort of the routes, and then one copy of the rows.
#include "kernels/permute/permute.cuh"

#include <algorithm>

#include "kernels/common/copy_rows.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kMapThreads = 256;

__global__ void map_experts(const Permute p) {
  if (global_thread() < p.order.routes())
    p.local_experts[global_thread()] = p.local_expert(static_cast<int>(global_thread()));
}

// Thread i handles route i, expert i, and one of the align - 1 padding rows of some expert.
__global__ void write_maps(const Permute p) {
  const int64_t i = global_thread();
  const int experts = p.order.experts;
  if (i < p.order.routes()) {
    const auto route = static_cast<int>(i);
    const int expert = p.order.experts_of_routes[route];
    p.place_route(route, expert,
                  expert < 0 ? -1 : p.first_rows[expert] + p.order.position(route, expert));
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
    launch(stream, thread_per_item(routes, kMapThreads), map_experts, p);
  }
  launch_route_order(stream, p.order);
  launch_offsets(stream, p.order.totals, p.order.experts, p.align, p.first_rows);
  const int64_t threads = std::max(routes, int64_t{p.order.experts} * std::max(p.align - 1, 1) + 1);
  launch(stream, thread_per_item(threads, kMapThreads), write_maps, p);
}

Permute plan_permute(const moe_call& call, Context& context) {
  const moe_tensor* ids = moe_input(&call, "ids");
  const auto tokens = static_cast<int>(ids->shape[0]);
  const auto k = static_cast<int>(ids->shape[1]);
  const int experts = attribute<int>(call, "experts");
  Permute p{};
  p.ids = view_of<Integers>(call, "ids");
  p.expert_map = view_of<Integers>(call, "expert_map");
  const bool use_ids = !p.expert_map.present && ids->dtype.bits == 32 && ids->strides[0] == k &&
                       ids->strides[1] == 1;
  if (!use_ids) p.local_experts = context.workspace<int32_t>(int64_t{tokens} * k);
  p.order = plan_route_order(use_ids ? static_cast<const int32_t*>(p.ids.data) : p.local_experts,
                             tokens, k, experts, false, context);
  p.first_rows = context.workspace<int32_t>(experts + 1);
  p.align = attribute<int>(call, "align");
  p.padding_value = moe_integer(&call, "padding_value", -1);
  p.route_of_row = output_data<int32_t>(call, "route_of_row");
  p.row_of_route = output_data<int32_t>(call, "row_of_route");
  p.expert_of_block = output_data<int32_t>(call, "expert_of_block");
  p.offsets = output_data<int64_t>(call, "offsets");
  p.padded_total = output_data<int64_t>(call, "padded_total");
  return p;
}

void run_permute(const moe_call& call, Context& context) {
  if (moe_output(&call, "route_of_row")->shape[0] > kMaxRoutes ||
      moe_integer(&call, "padding_value", -1) > INT32_MAX) {
    throw Declined("over 2^30 rows, or a padding value past int32");
  }
  const Permute p = plan_permute(call, context);
  if (context.preparing) return;
  if (fits_in_block(p)) {
    launch_maps_in_block(call.stream, p);
  } else {
    launch_maps_in_grid(call.stream, p);
  }
  if (const moe_tensor* x = moe_input(&call, "x")) {
    launch_copy_rows(call.stream, *x, p.row_of_route, p.order.k, output_data<void>(call, "rows"));
  }
}

}  // namespace

Operations permute_operations() { return {{"permute", run_permute}}; }

}  // namespace moe::kernels::MOE_BACKEND

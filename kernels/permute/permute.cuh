#pragma once

#include "kernels/common/route_order.cuh"
#include "kernels/common/view.cuh"

namespace moe::kernels::MOE_BACKEND {

struct Permute {
  View<Integers> ids;
  View<Integers> expert_map;
  RouteOrder order;
  int align;
  int64_t padding_value;
  int32_t* local_experts;  // [routes]; null if `ids` can be used as it is
  int32_t* first_rows;     // [experts + 1]

  int32_t* route_of_row;
  int32_t* row_of_route;
  int32_t* expert_of_block;
  int64_t* offsets;
  int64_t* padded_total;

  __device__ __forceinline__ int local_expert(int route) const {
    const int64_t id = load_integer(ids, route / order.k, route % order.k);
    return static_cast<int>(id >= 0 && expert_map.present ? load_integer(expert_map, 0, id) : id);
  }

  // `row` is -1 for a dropped route.
  __device__ __forceinline__ void place_route(int route, int expert, int row) const {
    row_of_route[route] = row;
    if (row < 0) return;
    route_of_row[row] = route;
    // Padding is shorter than a block, so every block starts with a route.
    if (row % align == 0) expert_of_block[row / align] = expert;
  }
};

// A small batch's time goes to launching kernels, so one block makes all its maps.
bool fits_in_block(const Permute& p);
void launch_maps_in_block(void* stream, const Permute& p);

}  // namespace moe::kernels::MOE_BACKEND

#pragma once

#include "kernels/common/reduce.cuh"
#include "kernels/common/view.cuh"

namespace moe::kernels::MOE_BACKEND {

// A warp takes a stretch of one row: this many pieces in each lane, all loaded before any is used.
inline constexpr int kPiecesPerLane = 4;
inline constexpr int kRowThreads = 128;

struct Stretches {
  int64_t rows;
  int64_t pieces;  // in a row

  __host__ __device__ int64_t per_row() const {
    return divide_up(pieces, kPiecesPerLane * kWarpSize);
  }
  LaunchConfig launch_config() const {
    return {divide_up(rows * per_row(), kRowThreads / kWarpSize), kRowThreads};
  }

  __device__ __forceinline__ int64_t row() const { return global_warp() / per_row(); }
  // This lane's first piece. Its others follow a warp's width apart.
  __device__ __forceinline__ int64_t first_piece(int64_t of_row) const {
    return (global_warp() - of_row * per_row()) * kPiecesPerLane * kWarpSize + lane_id();
  }
};

// Copies row t of `from`, in any dtype, to the rows row_of_route[t, 0..k) of the packed `to`. It
// reads each row once. With no map, it packs the rows in their order.
void launch_copy_rows(void* stream, const moe_tensor& from, const int32_t* row_of_route, int k,
                      void* to);

}  // namespace moe::kernels::MOE_BACKEND

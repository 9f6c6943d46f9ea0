#pragma once

#include "kernels/common/view.cuh"

namespace moe::kernels::MOE_BACKEND {

inline constexpr int kVectorsPerLane =
    4;  // all loaded before any is used, to overlap their latency
inline constexpr int kRowThreads = 128;

// Splits each row into tiles of kVectorsPerLane * 32 vectors. One warp moves one tile.
struct RowTiles {
  int64_t rows;
  int64_t vectors;  // in a row

  __host__ __device__ int64_t per_row() const {
    return divide_up(vectors, kVectorsPerLane * kWarpSize);
  }
  LaunchConfig launch_config() const { return warp_per_item(rows * per_row(), kRowThreads); }

  __device__ __forceinline__ int64_t row() const { return global_warp() / per_row(); }
  // This lane's first vector. Its others follow at steps of 32.
  __device__ __forceinline__ int64_t first_vector(int64_t of_row) const {
    return (global_warp() - of_row * per_row()) * kVectorsPerLane * kWarpSize + lane_id();
  }
};

// Copies row t of `from`, in any dtype, to the rows row_of_route[t, 0..k) of the packed `to`. It
// reads each row once. With no map, it packs the rows in their order.
void launch_copy_rows(void* stream, const moe_tensor& from, const int32_t* row_of_route, int k,
                      void* to);

}  // namespace moe::kernels::MOE_BACKEND

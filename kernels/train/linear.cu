// The linear layer's two products, as tiles in shared memory with f32 sums.
#include "kernels/train/train.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kTile = 32;
constexpr int kTileDepth = 16;
constexpr int kPerThread = 4;  // a thread holds 4 x 4 results
constexpr int kTileSide = kTile / kPerThread;
constexpr int kTileThreads = kTileSide * kTileSide;
constexpr int kTilePitch = kTile + 1;  // spreads a column over the banks

struct Product {
  int rows;
  int columns;
  int depth;

  __host__ __device__ int64_t tiles() const {
    return divide_up(rows, kTile) * divide_up(columns, kTile);
  }
  LaunchConfig launch_config(int products) const {
    return {tiles() * products, kTileThreads, sizeof(float) * 2 * kTileDepth * kTilePitch};
  }
};

// Neighbouring threads read neighbours in memory: along the depth, or across it.
template <bool kAlongDepth, class Load>
__device__ __forceinline__ void stage_tile(float* tile, int first, int extent, int first_depth,
                                           int depth, Load load) {
  for (int i = thread_id(); i < kTile * kTileDepth; i += kTileThreads) {
    const int across = kAlongDepth ? i / kTileDepth : i % kTile;
    const int along = kAlongDepth ? i % kTileDepth : i / kTile;
    const bool inside = first + across < extent && first_depth + along < depth;
    tile[along * kTilePitch + across] = inside ? load(first + across, first_depth + along) : 0;
  }
}

// store(i, j, the sum over k of left(i, k) * right(j, k)), for this block's tile.
template <bool kAlongDepth, class Left, class Right, class Store>
__device__ __forceinline__ void multiply_tile(const Product& p, Left left, Right right,
                                              Store store) {
  const auto tile = static_cast<int>(blockIdx.x % p.tiles());
  const auto tiles_across = static_cast<int>(divide_up(p.columns, kTile));
  const int first_row = tile / tiles_across * kTile;
  const int first_column = tile % tiles_across * kTile;
  const int row = thread_id() / kTileSide;
  const int column = thread_id() % kTileSide;
  float* lefts = shared_memory<float>();
  float* rights = lefts + kTileDepth * kTilePitch;
  float sums[kPerThread * kPerThread] = {};
  for (int first = 0; first < p.depth; first += kTileDepth) {
    stage_tile<kAlongDepth>(lefts, first_row, p.rows, first, p.depth, left);
    stage_tile<kAlongDepth>(rights, first_column, p.columns, first, p.depth, right);
    __syncthreads();
    for (int k = 0; k < min(kTileDepth, p.depth - first); ++k) {
#pragma unroll
      for (int i = 0; i < kPerThread * kPerThread; ++i) {
        sums[i] += lefts[k * kTilePitch + row + i / kPerThread * kTileSide] *
                   rights[k * kTilePitch + column + i % kPerThread * kTileSide];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kPerThread * kPerThread; ++i) {
    const int own_row = first_row + row + i / kPerThread * kTileSide;
    const int own_column = first_column + column + i % kPerThread * kTileSide;
    if (own_row < p.rows && own_column < p.columns) store(own_row, own_column, sums[i]);
  }
}

__device__ __forceinline__ float load_input(const Training& t, int row, int column) {
  const int64_t offset = t.x.offset(t.step, t.micro_step, row / t.outputs, row % t.outputs);
  return t.model.precision.round(load_real(t.x.view, offset, column));
}

__global__ void __launch_bounds__(kTileThreads)
    compute_logits(const Training t, const Product p, int first_row) {
  multiply_tile<true>(
      p, [&](int row, int k) { return load_input(t, first_row + row, k); },
      [&](int c, int k) { return t.model.get(int64_t{c} * t.width + k); },
      [&](int row, int c, float logit) {
        t.activations[int64_t{row} * t.classes + c] = t.model.precision.round(logit);
      });
}

// Slices that run at once each write a gradient of their own. Looped ones add to one total.
__global__ void __launch_bounds__(kTileThreads)
    compute_weight_gradient(const Training t, const Product p, int first_slice) {
  const auto slice = static_cast<int>(blockIdx.x / p.tiles());
  const float* logit_gradients = t.activations + int64_t{slice} * p.depth * t.classes;
  const int first_row = (first_slice + slice) * p.depth;
  multiply_tile<false>(
      p, [&](int c, int row) { return logit_gradients[int64_t{row} * t.classes + c]; },
      [&](int k, int row) { return load_input(t, first_row + row, k); },
      [&](int c, int k, float sum) {
        float& partial = t.partials[slice * t.parameters() + int64_t{c} * t.width + k];
        partial = t.model.precision.round(sum) + (first_slice > 0 ? partial : 0);
      });
}

}  // namespace

void launch_logits(void* stream, const Training& t, int first) {
  const Product product{t.rows_at_once(), t.classes, t.width};
  launch(stream, product.launch_config(1), compute_logits, t, product, first * t.slice_rows());
}

void launch_weight_gradient(void* stream, const Training& t, int first) {
  const Product product{t.classes, t.width, t.slice_rows()};
  launch(stream, product.launch_config(t.slices_at_once()), compute_weight_gradient, t, product,
         first);
}

}  // namespace moe::kernels::MOE_BACKEND

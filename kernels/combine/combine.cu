// Each token gathers its rows, sums them in f32 in slot order, and stores once. With no atomics,
// the bits are the same on every run.
#include "kernels/common/call.cuh"
#include "kernels/common/copy_rows.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

struct Combine {
  View<Floats> rows;
  View<Integers> row_of_route;
  View<Floats> weights;
  RowTiles tiles;
  int64_t k;
  void* y;  // packed, in the dtype of the rows
};

// Blocks on an SM, for __launch_bounds__. With 0, which is no bound, ptxas spills on sm_120.
#if __CUDA_ARCH__ >= 1200
constexpr int kMinCombineBlocks = 1;
#else
constexpr int kMinCombineBlocks = 0;
#endif

// kVectorSize elements of T are 16 bytes. It is 1 where the rows are not aligned.
template <class T, int kVectorSize>
__global__ void __launch_bounds__(kRowThreads, kMinCombineBlocks) combine_rows(const Combine c) {
  const int64_t token = c.tiles.row();
  if (token >= c.tiles.rows) return;
  const int64_t first = c.tiles.first_vector(token);
  float sums[kVectorsPerLane][kVectorSize] = {};
  for (int64_t slot = 0; slot < c.k; ++slot) {
    const int64_t row = load_integer(c.row_of_route, token, slot);
    if (row < 0) continue;
    const float weight = load_real(c.weights, token, slot);
    float values[kVectorsPerLane][kVectorSize] = {};
#pragma unroll
    for (int i = 0; i < kVectorsPerLane; ++i) {
      const int64_t vector = first + i * kWarpSize;
      if (vector >= c.tiles.vectors) continue;
      load_elements<T, kVectorSize>(c.rows, row, vector * kVectorSize, values[i]);
    }
#pragma unroll
    for (int i = 0; i < kVectorsPerLane * kVectorSize; ++i) {
      sums[i / kVectorSize][i % kVectorSize] += weight * values[i / kVectorSize][i % kVectorSize];
    }
  }
#pragma unroll
  for (int i = 0; i < kVectorsPerLane; ++i) {
    const int64_t vector = first + i * kWarpSize;
    if (vector >= c.tiles.vectors) continue;
    T* to = static_cast<T*>(c.y) + (token * c.tiles.vectors + vector) * kVectorSize;
    store_elements<kVectorSize>(to, sums[i]);
  }
}

void run_combine(const moe_call& call, Context& context) {
  const moe_tensor* y = moe_output(&call, "y");
  Combine c{.rows = view_of<Floats>(call, "rows"),
            .row_of_route = view_of<Integers>(call, "row_of_route"),
            .weights = view_of<Floats>(call, "weights"),
            .tiles = {y->shape[0], y->shape[1]},
            .k = moe_input(&call, "row_of_route")->shape[1],
            .y = moe_data(y)};
  if (context.preparing) return;
  c.rows.type.visit([&]<class T>(T) {
    if (c.rows.vectorizable) c.tiles.vectors /= kPerVector<T>;
    const auto kernel = c.rows.vectorizable ? combine_rows<T, kPerVector<T>> : combine_rows<T, 1>;
    launch(call.stream, c.tiles.launch_config(), kernel, c);
  });
}

}  // namespace

Operations combine_operations() { return {{"combine", run_combine}}; }

}  // namespace moe::kernels::MOE_BACKEND

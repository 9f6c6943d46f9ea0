// Each token gathers its rows, sums them in f32 in slot order, and stores once. With no atomics,
// the bits are the same on every run.
#include "kernels/common/call.cuh"
#include "kernels/common/copy_rows.cuh"
#include "kernels/operations.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

struct Combine {
  View rows;
  View row_of_route;
  View weights;
  Stretches stretches;
  int64_t k;
  void* y;  // packed, in the dtype of the rows
};

// With no least number of blocks (0), ptxas spills a register on sm_120.
#if __CUDA_ARCH__ >= 1200
constexpr int kLeastCombineBlocks = 1;
#else
constexpr int kLeastCombineBlocks = 0;
#endif

// A piece is kPiece elements of T: 16 bytes, or one element where rows are not aligned.
template <class T, int kPiece>
__global__ void __launch_bounds__(kRowThreads, kLeastCombineBlocks) combine_rows(const Combine c) {
  const int64_t token = c.stretches.row();
  if (token >= c.stretches.rows) return;
  const int64_t first = c.stretches.first_piece(token);
  float sums[kPiecesPerLane][kPiece] = {};
  for (int64_t slot = 0; slot < c.k; ++slot) {
    const int64_t row = load_integer(c.row_of_route, token, slot);
    if (row < 0) continue;
    const float weight = load_real(c.weights, token, slot);
    float values[kPiecesPerLane][kPiece] = {};
#pragma unroll
    for (int i = 0; i < kPiecesPerLane; ++i) {
      const int64_t piece = first + i * kWarpSize;
      if (piece >= c.stretches.pieces) continue;
      if constexpr (kPiece == 1) {
        values[i][0] = to_float(*c.rows.at<T>(row, piece));
      } else {
        load_piece(c.rows.at<T>(row, 0) + piece * kPiece, values[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kPiecesPerLane * kPiece; ++i) {
      sums[i / kPiece][i % kPiece] += weight * values[i / kPiece][i % kPiece];
    }
  }
#pragma unroll
  for (int i = 0; i < kPiecesPerLane; ++i) {
    const int64_t piece = first + i * kWarpSize;
    if (piece >= c.stretches.pieces) continue;
    T* to = static_cast<T*>(c.y) + (token * c.stretches.pieces + piece) * kPiece;
    if constexpr (kPiece == 1) {
      assign(*to, sums[i][0]);
    } else {
      store_piece(to, sums[i]);
    }
  }
}

template <class T>
void launch_combine(void* stream, Combine c) {
  if (c.rows.vectorizable) c.stretches.pieces /= kPerVector<T>;
  launch(stream, c.stretches.launch_config(),
         c.rows.vectorizable ? combine_rows<T, kPerVector<T>> : combine_rows<T, 1>, c);
}

}  // namespace

int prepare_combine(moe_call&) { return MOE_OK; }

void run_combine(const moe_call& call) {
  const moe_tensor* map = moe_input(&call, "row_of_route");
  const moe_tensor* y = moe_output(&call, "y");
  const Combine c{
      view_of(moe_input(&call, "rows")), view_of(map),  view_of(moe_input(&call, "weights")),
      {y->shape[0], y->shape[1]},        map->shape[1], moe_data(y)};
  if (y->dtype.bits == 64) return launch_combine<double>(call.stream, c);
  if (y->dtype.bits == 32) return launch_combine<float>(call.stream, c);
  (y->dtype.code == MOE_BFLOAT ? launch_combine<__nv_bfloat16>
                               : launch_combine<__half>)(call.stream, c);
}

}  // namespace moe::kernels::MOE_BACKEND

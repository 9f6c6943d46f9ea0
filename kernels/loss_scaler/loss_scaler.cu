// All steps' rows are searched at once. The ranks then share one flag a step.
#include "kernels/common/peers.cuh"
#include "kernels/common/reduce.cuh"
#include "kernels/common/view.cuh"
#include "kernels/loss_scaler/scaler.cuh"
#include "kernels/operations.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kSearchThreads = 256;
constexpr int kSearchPieces = 4;  // a thread, so that several loads are in flight

struct Search {
  View gradients;
  int64_t pieces;  // of a row
  int64_t blocks_per_row;
  int32_t* overflows;
};

// By its exponent's bits, since a large double is finite but would not be as a float.
template <class Bits, int kPiece>
__global__ void __launch_bounds__(kSearchThreads) find_overflows(const Search s, Bits exponent) {
  const int64_t step = blockIdx.x / s.blocks_per_row;
  const int64_t first = blockIdx.x % s.blocks_per_row * kSearchPieces * blockDim.x + threadIdx.x;
  Bits values[kSearchPieces][kPiece] = {};
#pragma unroll
  for (int i = 0; i < kSearchPieces; ++i) {
    const int64_t piece = first + i * block_threads();
    if (piece >= s.pieces) continue;
    if constexpr (kPiece == 1) {
      values[i][0] = *s.gradients.at<Bits>(step, piece);
    } else {
      const auto bits = load_vector<uint4>(s.gradients.at<Bits>(step, 0) + piece * kPiece);
      memcpy(values[i], &bits, sizeof(bits));
    }
  }
  bool found = false;
#pragma unroll
  for (int i = 0; i < kSearchPieces * kPiece; ++i) {
    found |= (values[i / kPiece][i % kPiece] & exponent) == exponent;
  }
  if (found) atomicOr(&s.overflows[step], 1);
}

template <class Bits>
void launch_search(void* stream, const moe_tensor& gradients, int32_t* overflows, Bits exponent) {
  const View view = view_of(&gradients);
  const int64_t pieces = gradients.shape[1] / (view.vectorizable ? kPerVector<Bits> : 1);
  const int threads = threads_for(divide_up(pieces, kSearchPieces), kSearchThreads);
  const Search search{view, pieces, divide_up(pieces, threads * kSearchPieces), overflows};
  launch(stream, {gradients.shape[0] * search.blocks_per_row, threads},
         view.vectorizable ? find_overflows<Bits, kPerVector<Bits>> : find_overflows<Bits, 1>,
         search, exponent);
}

// Each scale depends on the one before, so this is one thread's work.
__global__ void follow_scale(Scaler scaler, const int32_t* overflows, int64_t steps,
                             uint8_t* skipped, float* scales) {
  scales[0] = scaler.scale;
  for (int64_t step = 0; step < steps; ++step) {
    skipped[step] = overflows[step] != 0 ? 1 : 0;
    scaler.advance(overflows[step] != 0);
    scales[step + 1] = scaler.scale;
  }
}

}  // namespace

int prepare_loss_scaler(moe_call& call) {
  call.workspace_bytes = sizeof(int32_t) * moe_input(&call, "gradients")->shape[0];
  return MOE_OK;
}

void run_loss_scaler(const moe_call& call) {
  const moe_tensor& gradients = *moe_input(&call, "gradients");
  const int64_t steps = gradients.shape[0];
  auto* overflows = static_cast<int32_t*>(call.workspace);
  clear(call.stream, overflows, steps);
  if (gradients.dtype.bits == 64) {
    launch_search<uint64_t>(call.stream, gradients, overflows, 0x7FF0000000000000U);
  } else if (gradients.dtype.bits == 32) {
    launch_search<uint32_t>(call.stream, gradients, overflows, 0x7F800000U);
  } else {
    launch_search<uint16_t>(call.stream, gradients, overflows,
                            gradients.dtype.code == MOE_BFLOAT ? 0x7F80U : 0x7C00U);
  }
  Peers(call).all_reduce(overflows, steps, kInt32, MOE_MAX);
  launch(call.stream, {1, 1}, follow_scale, initial_scaler(call), overflows, steps,
         output_data<uint8_t>(call, "skipped"), output_data<float>(call, "scale"));
}

}  // namespace moe::kernels::MOE_BACKEND

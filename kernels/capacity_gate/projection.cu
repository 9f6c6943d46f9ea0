// logits = x * weight^T + bias. A router has few experts and a long sum, so a warp takes a small
// tile of the result and its lanes share the sum, reading 16 bytes at a time.
#include "kernels/capacity_gate/gate.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kTileTokens = 4;
constexpr int kTileExperts = 8;
constexpr int kProjectionThreads = 128;
static_assert(kTileTokens * kTileExperts == kWarpSize, "each lane ends with one result");

// `load(view, row, column, to)` reads kPiece neighbours. Rows past an edge repeat the last one.
template <int kPiece, class Load>
__device__ __forceinline__ void accumulate(const Projection& p, int token, int expert, Load load,
                                           float (&sums)[kWarpSize]) {
  constexpr int kStep = kWarpSize * kPiece;
  for (int64_t d = int64_t{lane_id()} * kPiece; d < p.width; d += kStep) {
    float x[kTileTokens][kPiece];
#pragma unroll
    for (int t = 0; t < kTileTokens; ++t) load(p.x, min(token + t, p.tokens - 1), d, x[t]);
#pragma unroll
    for (int e = 0; e < kTileExperts; ++e) {
      float weight[kPiece];
      load(p.weight, min(expert + e, p.experts - 1), d, weight);
#pragma unroll
      for (int t = 0; t < kTileTokens; ++t) {
#pragma unroll
        for (int i = 0; i < kPiece; ++i) sums[t * kTileExperts + e] += x[t][i] * weight[i];
      }
    }
  }
}

// Leaves in lane i the warp's total of sums[i]. Each step halves what a lane holds, so all 32
// totals take 31 shuffles.
template <int kHalf>
__device__ __forceinline__ float total_for_lane(float (&sums)[kWarpSize]) {
  if constexpr (kHalf == 0) {
    return sums[0];
  } else {
    const bool upper = (lane_id() & kHalf) != 0;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float low = sums[i];
      const float high = sums[i + kHalf];
      sums[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kHalf);
    }
    return total_for_lane<kHalf / 2>(sums);
  }
}

// T is the type of both operands, or void for any types and strides.
template <class T>
__global__ void __launch_bounds__(kProjectionThreads) project(const Projection p) {
  const int64_t expert_tiles = divide_up(p.experts, kTileExperts);
  const int64_t tile_row = global_warp() / expert_tiles;
  if (tile_row * kTileTokens >= p.tokens) return;
  const int first_token = static_cast<int>(tile_row) * kTileTokens;
  const int first_expert = static_cast<int>(global_warp() % expert_tiles) * kTileExperts;

  float sums[kWarpSize] = {};
  if constexpr (std::is_void_v<T>) {
    const auto load = [](const View& view, int row, int64_t d, float* to) {
      *to = load_real(view, row, d);
    };
    accumulate<1>(p, first_token, first_expert, load, sums);
  } else {
    const auto load = [](const View& view, int row, int64_t d, float* to) {
      load_piece(view.at<T>(row, 0) + d, to);
    };
    accumulate<kPerVector<T>>(p, first_token, first_expert, load, sums);
  }
  const float total = total_for_lane<kWarpSize / 2>(sums);
  const int64_t token = first_token + lane_id() / kTileExperts;
  const int expert = first_expert + lane_id() % kTileExperts;
  if (token < p.tokens && expert < p.experts) {
    p.logits[token * p.experts + expert] =
        total + (p.bias.present ? load_real(p.bias, 0, expert) : 0.0F);
  }
}

auto kernel_for(const Projection& p) -> void (*)(Projection) {
  const moe_dtype dtype = p.x.dtype;
  const bool alike = dtype.code == p.weight.dtype.code && dtype.bits == p.weight.dtype.bits;
  if (!alike || !p.x.vectorizable || !p.weight.vectorizable || dtype.bits == 64) {
    return project<void>;
  }
  if (dtype.bits == 32) return project<float>;
  return dtype.code == MOE_BFLOAT ? project<__nv_bfloat16> : project<__half>;
}

}  // namespace

void launch_projection(void* stream, const Projection& projection) {
  const int64_t tiles =
      divide_up(projection.tokens, kTileTokens) * divide_up(projection.experts, kTileExperts);
  launch(stream, {divide_up(tiles, kProjectionThreads / kWarpSize), kProjectionThreads},
         kernel_for(projection), projection);
}

}  // namespace moe::kernels::MOE_BACKEND

// logits = x * weight^T + bias. A router has few experts and a long sum, so a warp takes a small
// tile of the result and its lanes share the sum, reading 16 bytes at a time.
#include "kernels/capacity_gate/capacity_gate.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr int kTileTokens = 4;
constexpr int kTileExperts = 8;
constexpr int kProjectionThreads = 128;
static_assert(kTileTokens * kTileExperts == kWarpSize, "each lane ends with one result");

// T is the type of both operands, which are read as vectors, or void for any types and strides.
template <class T, int kVectorSize>
__device__ __forceinline__ void load(const View<Floats>& view, int row, int64_t column,
                                     float (&to)[kVectorSize]) {
  if constexpr (std::is_void_v<T>) {
    to[0] = load_real(view, row, column);
  } else {
    load_elements<T, kVectorSize>(view, row, column, to);
  }
}

// Rows past an edge repeat the last one.
template <class T, int kVectorSize>
__device__ __forceinline__ void accumulate(const Projection& p, int token, int expert,
                                           float (&sums)[kWarpSize]) {
  constexpr int kStep = kWarpSize * kVectorSize;
  for (int64_t d = int64_t{lane_id()} * kVectorSize; d < p.width; d += kStep) {
    float x[kTileTokens][kVectorSize];
#pragma unroll
    for (int t = 0; t < kTileTokens; ++t) load<T>(p.x, min(token + t, p.tokens - 1), d, x[t]);
#pragma unroll
    for (int e = 0; e < kTileExperts; ++e) {
      float weight[kVectorSize];
      load<T>(p.weight, min(expert + e, p.experts - 1), d, weight);
#pragma unroll
      for (int t = 0; t < kTileTokens; ++t) {
#pragma unroll
        for (int i = 0; i < kVectorSize; ++i) sums[t * kTileExperts + e] += x[t][i] * weight[i];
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

template <class T, int kVectorSize>
__global__ void __launch_bounds__(kProjectionThreads) project(const Projection p) {
  const int64_t expert_tiles = divide_up(p.experts, kTileExperts);
  const int64_t tile_row = global_warp() / expert_tiles;
  if (tile_row * kTileTokens >= p.tokens) return;
  const int first_token = static_cast<int>(tile_row) * kTileTokens;
  const int first_expert = static_cast<int>(global_warp() % expert_tiles) * kTileExperts;

  float sums[kWarpSize] = {};
  accumulate<T, kVectorSize>(p, first_token, first_expert, sums);
  const float total = total_for_lane<kWarpSize / 2>(sums);
  const int64_t token = first_token + lane_id() / kTileExperts;
  const int expert = first_expert + lane_id() % kTileExperts;
  if (token < p.tokens && expert < p.experts) {
    p.logits[token * p.experts + expert] =
        total + (p.bias.present ? load_real(p.bias, 0, expert) : 0.0F);
  }
}

auto kernel_for(const Projection& p) -> void (*)(Projection) {
  const bool same_type = p.x.type.format().dtype == p.weight.type.format().dtype;
  if (!same_type || !p.x.vectorizable || !p.weight.vectorizable) return project<void, 1>;
  return p.x.type.visit([]<class T>(T) -> void (*)(Projection) {
    if constexpr (std::is_same_v<T, double>) {
      return project<void, 1>;  // too rare for a kernel of its own
    } else {
      return project<T, kPerVector<T>>;
    }
  });
}

}  // namespace

void launch_projection(void* stream, const Projection& projection) {
  const int64_t tiles =
      divide_up(projection.tokens, kTileTokens) * divide_up(projection.experts, kTileExperts);
  launch(stream, warp_per_item(tiles, kProjectionThreads), kernel_for(projection), projection);
}

}  // namespace moe::kernels::MOE_BACKEND

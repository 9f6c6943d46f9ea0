// A row of up to 1024 values, held in the registers of one warp.
#pragma once

#include "kernels/common/softmax.cuh"
#include "kernels/common/view.cuh"

namespace moe::kernels::MOE_BACKEND {

inline constexpr int kMaxWarpColumns = 1024;
inline constexpr int kRowsPerBlock = 4;

inline LaunchConfig warp_row_launch(int64_t rows) {
  return {divide_up(rows, kRowsPerBlock), kRowsPerBlock * kWarpSize};
}

// Lane j's part of a top-k: the column in slot j, and its key.
struct Slot {
  int column = 0;
  unsigned key = kExcluded;
};

// A lane holds kPieces runs of kPiece neighbours, so that a warp's 16-byte loads are contiguous.
// Every loop is unrolled: an array indexed at run time would leave the registers.
template <int kPiece, int kPieces>
struct WarpRow {
  static constexpr int kValues = kPiece * kPieces;

  __device__ __forceinline__ static int column(int i) {
    return (i / kPiece * kWarpSize + lane_id()) * kPiece + i % kPiece;
  }

  // Places past the row's end get 0.
  __device__ __forceinline__ static void load(const View& view, int64_t row, int columns,
                                              float (&to)[kValues]) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) to[i] = 0;
    with_float_type(view, [&](auto type) {
      using T = decltype(type);
      if constexpr (kPiece % kPerVector<T> == 0) {
        if (view.vectorizable) {
#pragma unroll
          for (int i = 0; i < kValues; i += kPerVector<T>) {
            if (column(i) < columns) load_piece(view.at<T>(row, 0) + column(i), &to[i]);
          }
          return;
        }
      }
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        if (column(i) < columns) to[i] = to_float(*view.at<T>(row, column(i)));
      }
    });
  }

  // `to` is a row of a packed matrix whose start is aligned.
  __device__ __forceinline__ static void store(const float (&from)[kValues], int columns,
                                               float* to) {
    constexpr int kStep = kPerVector<float>;
    if (columns % kStep == 0) {
#pragma unroll
      for (int i = 0; i < kValues; i += kStep) {
        const uint4 bits{__float_as_uint(from[i]), __float_as_uint(from[i + 1]),
                         __float_as_uint(from[i + 2]), __float_as_uint(from[i + 3])};
        if (column(i) < columns) store_vector(to + column(i), bits);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      if (column(i) < columns) to[column(i)] = from[i];
    }
  }

  // Replaces logits by probabilities.
  __device__ __forceinline__ static Softmax softmax(float (&values)[kValues], int columns) {
    float largest = -INFINITY;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      if (column(i) >= columns) values[i] = -INFINITY;
      largest = fmaxf(largest, values[i]);
    }
    Softmax row{warp_max(largest)};
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      values[i] = row.numerator(values[i]);
      sum += values[i];
    }
    row.inverse_sum = __fdividef(1, warp_sum(sum));
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] *= row.inverse_sum;
    return row;
  }

  __device__ __forceinline__ static void to_keys(const float (&values)[kValues], int columns,
                                                 unsigned (&keys)[kValues]) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      keys[i] = column(i) < columns ? to_ordered(values[i]) : kExcluded;
    }
  }

  // The k <= 32 largest keys in descending order, the lower column first among equals.
  __device__ __forceinline__ static Slot select(unsigned (&keys)[kValues], int k) {
    Slot mine;
    for (int slot = 0; slot < k; ++slot) {
      Slot best{column(0), keys[0]};
#pragma unroll
      for (int i = 1; i < kValues; ++i) {
        if (keys[i] > best.key) best = {column(i), keys[i]};
      }
      const unsigned key = __reduce_max_sync(kAllLanes, best.key);
      const auto winner = static_cast<int>(
          __reduce_min_sync(kAllLanes, best.key == key ? static_cast<unsigned>(best.column) : ~0U));
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        if (column(i) == winner) keys[i] = kExcluded;
      }
      if (lane_id() == slot) mine = {winner, key};
    }
    return mine;
  }
};

// Calls `action` with the smallest WarpRow that holds `columns` values and suits the view's dtype.
template <class Action>
void with_warp_row(const View& view, int columns, Action action) {
  if (view.dtype.bits == 16) {
    if (columns <= 256) return action(WarpRow<8, 1>());
    if (columns <= 512) return action(WarpRow<8, 2>());
    return action(WarpRow<8, 4>());
  }
  if (columns <= 128) return action(WarpRow<4, 1>());
  if (columns <= 256) return action(WarpRow<4, 2>());
  if (columns <= 512) return action(WarpRow<4, 4>());
  return action(WarpRow<4, 8>());
}

}  // namespace moe::kernels::MOE_BACKEND

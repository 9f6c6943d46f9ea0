// A row of up to 1024 values, held in the registers of one warp.
#pragma once

#include "kernels/common/softmax.cuh"
#include "kernels/common/view.cuh"

namespace moe::kernels::MOE_BACKEND {

inline constexpr int kMaxWarpColumns = 1024;
inline constexpr int kWarpRowThreads = 128;  // in a block

// `select` leaves one result in each lane.
inline bool suits_warp_rows(int columns, int k) {
  return columns <= kMaxWarpColumns && k <= kWarpSize;
}

// One result of a top-k. Lane j holds the j-th best.
struct Slot {
  int column = 0;
  unsigned key = kExcluded;
};

// A lane holds kVectors vectors of kVectorSize values, laid out so that a warp's loads coalesce.
// Every loop is unrolled: an array indexed at run time would be put in local memory.
template <int kVectorSize, int kVectors>
struct WarpRow {
  static constexpr int kValues = kVectorSize * kVectors;

  __device__ __forceinline__ static int column(int i) {
    return (i / kVectorSize * kWarpSize + lane_id()) * kVectorSize + i % kVectorSize;
  }

  // Loads kStep elements at a time.
  template <class T, int kStep>
  __device__ __forceinline__ static void load_by(const View<Floats>& view, int64_t row, int columns,
                                                 float (&to)[kValues]) {
#pragma unroll
    for (int i = 0; i < kValues; i += kStep) {
      if (column(i) < columns) load_elements<T, kStep>(view, row, column(i), &to[i]);
    }
  }

  // Elements past the row's end get 0.
  __device__ __forceinline__ static void load(const View<Floats>& view, int64_t row, int columns,
                                              float (&to)[kValues]) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) to[i] = 0;
    view.type.visit([&](auto type) {
      using T = decltype(type);
      if constexpr (kVectorSize % kPerVector<T> == 0) {
        if (view.vectorizable) return load_by<T, kPerVector<T>>(view, row, columns, to);
      }
      load_by<T, 1>(view, row, columns, to);
    });
  }

  // `to` is a row of a packed matrix whose start is aligned.
  __device__ __forceinline__ static void store(const float (&from)[kValues], int columns,
                                               float* to) {
    constexpr int kStep = kPerVector<float>;
    if (columns % kStep == 0) {
#pragma unroll
      for (int i = 0; i < kValues; i += kStep) {
        if (column(i) < columns) store_elements<kStep>(to + column(i), &from[i]);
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
void with_warp_row(const View<Floats>& view, int columns, Action action) {
  if (view.type.format().bits == 16) {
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

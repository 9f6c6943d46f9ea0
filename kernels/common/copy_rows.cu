#include "kernels/common/copy_rows.cuh"

#include <numeric>

namespace moe::kernels::MOE_BACKEND {
namespace {

struct RowCopy {
  const void* from;
  int64_t row_stride;  // in vectors
  int64_t vector_stride;
  RowTiles tiles;
  const int32_t* row_of_route;
  int k;
  void* to;
};

template <class Vector>
__global__ void __launch_bounds__(kRowThreads) copy_rows(const RowCopy c) {
  const int64_t token = c.tiles.row();
  if (token >= c.tiles.rows) return;
  const int64_t first = c.tiles.first_vector(token);
  const Vector* from = static_cast<const Vector*>(c.from) + token * c.row_stride;
  Vector values[kVectorsPerLane] = {};
#pragma unroll
  for (int i = 0; i < kVectorsPerLane; ++i) {
    const int64_t vector = first + i * kWarpSize;
    if (vector < c.tiles.vectors) values[i] = load_vector<Vector>(from + vector * c.vector_stride);
  }
  for (int slot = 0; slot < c.k; ++slot) {
    const int64_t row = c.row_of_route != nullptr ? c.row_of_route[token * c.k + slot] : token;
    if (row < 0) continue;
    Vector* to = static_cast<Vector*>(c.to) + row * c.tiles.vectors;
#pragma unroll
    for (int i = 0; i < kVectorsPerLane; ++i) {
      const int64_t vector = first + i * kWarpSize;
      if (vector < c.tiles.vectors) store_vector(to + vector, values[i]);
    }
  }
}

auto copy_kernel(int64_t vector_bytes) -> void (*)(RowCopy) {
  if (vector_bytes == 16) return copy_rows<uint4>;
  if (vector_bytes == 8) return copy_rows<uint64_t>;
  if (vector_bytes == 4) return copy_rows<uint32_t>;
  if (vector_bytes == 2) return copy_rows<uint16_t>;
  return copy_rows<uint8_t>;
}

}  // namespace

void launch_copy_rows(void* stream, const moe_tensor& from, const int32_t* row_of_route, int k,
                      void* to) {
  const int64_t element = element_bytes(from);
  const int64_t row_bytes = from.shape[1] * element;
  const int64_t stride_bytes = from.strides[0] * element;
  // The widest vector that every row's start and length are multiples of.
  const int64_t alignment = std::gcd(static_cast<int64_t>(from.byte_offset), stride_bytes);
  const int64_t widest = std::gcd(std::gcd(alignment, row_bytes), kVectorBytes);
  const int64_t vector_bytes = from.strides[1] == 1 ? widest : element;
  const RowCopy copy{moe_data(&from),
                     stride_bytes / vector_bytes,
                     from.strides[1],
                     {from.shape[0], row_bytes / vector_bytes},
                     row_of_route,
                     k,
                     to};
  launch(stream, copy.tiles.launch_config(), copy_kernel(vector_bytes), copy);
}

}  // namespace moe::kernels::MOE_BACKEND

#include "kernels/common/copy_rows.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

struct RowCopy {
  const void* from;
  int64_t row_stride;  // in pieces
  int64_t piece_stride;
  Stretches stretches;
  const int32_t* row_of_route;
  int k;
  void* to;
};

template <class Piece>
__global__ void __launch_bounds__(kRowThreads) copy_rows(const RowCopy c) {
  const int64_t token = c.stretches.row();
  if (token >= c.stretches.rows) return;
  const int64_t first = c.stretches.first_piece(token);
  const Piece* from = static_cast<const Piece*>(c.from) + token * c.row_stride;
  Piece held[kPiecesPerLane] = {};
#pragma unroll
  for (int i = 0; i < kPiecesPerLane; ++i) {
    const int64_t piece = first + i * kWarpSize;
    if (piece < c.stretches.pieces) held[i] = load_vector<Piece>(from + piece * c.piece_stride);
  }
  for (int slot = 0; slot < c.k; ++slot) {
    const int64_t row = c.row_of_route != nullptr ? c.row_of_route[token * c.k + slot] : token;
    if (row < 0) continue;
    Piece* to = static_cast<Piece*>(c.to) + row * c.stretches.pieces;
#pragma unroll
    for (int i = 0; i < kPiecesPerLane; ++i) {
      const int64_t piece = first + i * kWarpSize;
      if (piece < c.stretches.pieces) store_vector(to + piece, held[i]);
    }
  }
}

auto copy_kernel(int64_t piece_bytes) -> void (*)(RowCopy) {
  if (piece_bytes == 16) return copy_rows<uint4>;
  if (piece_bytes == 8) return copy_rows<uint64_t>;
  if (piece_bytes == 4) return copy_rows<uint32_t>;
  return piece_bytes == 2 ? copy_rows<uint16_t> : copy_rows<uint8_t>;
}

}  // namespace

void launch_copy_rows(void* stream, const moe_tensor& from, const int32_t* row_of_route, int k,
                      void* to) {
  const int64_t element = from.dtype.bits / 8;
  const int64_t row_bytes = from.shape[1] * element;
  const int64_t stride_bytes = from.strides[0] * element;
  // The widest piece that every row's start and length are multiples of.
  const int64_t all =
      row_bytes | stride_bytes | static_cast<int64_t>(from.byte_offset) | kVectorBytes;
  const int64_t piece = from.strides[1] == 1 ? all & -all : element;
  const RowCopy copy{moe_data(&from),
                     stride_bytes / piece,
                     from.strides[1],
                     {from.shape[0], row_bytes / piece},
                     row_of_route,
                     k,
                     to};
  launch(stream, copy.stretches.launch_config(), copy_kernel(piece), copy);
}

}  // namespace moe::kernels::MOE_BACKEND

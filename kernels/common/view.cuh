// Strided inputs of any dtype, as kernels read them.
#pragma once

#include "kernels/common/backend.cuh"

namespace moe::kernels::MOE_BACKEND {

inline constexpr int kVectorBytes = 16;

// A matrix. A vector is a matrix of one row.
struct View {
  const void* data = nullptr;
  moe_dtype dtype{};
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  bool present = false;
  bool vectorizable = false;  // every row is whole, aligned 16-byte pieces

  template <class T>
  __device__ __forceinline__ const T* at(int64_t row, int64_t column) const {
    return static_cast<const T*>(data) + row * row_stride + column * column_stride;
  }
};

inline View make_view(const void* data, moe_dtype dtype, int64_t columns, int64_t row_stride,
                      int64_t column_stride) {
  const int64_t bytes = dtype.bits / 8;
  const bool aligned = reinterpret_cast<uintptr_t>(data) % kVectorBytes == 0 &&
                       row_stride * bytes % kVectorBytes == 0 &&
                       columns * bytes % kVectorBytes == 0;
  return {data, dtype, row_stride, column_stride, true, aligned && column_stride == 1};
}

inline View view_of(const moe_tensor* tensor) {
  if (tensor == nullptr) return {};
  const int last = tensor->ndim - 1;
  return make_view(moe_data(tensor), tensor->dtype, tensor->shape[last],
                   last > 0 ? tensor->strides[0] : 0, tensor->strides[last]);
}

inline View view_of(const float* packed, int64_t columns) {
  return make_view(packed, {MOE_FLOAT, 32, 1}, columns, columns, 1);
}

__device__ __forceinline__ float to_float(double value) { return static_cast<float>(value); }
__device__ __forceinline__ float to_float(float value) { return value; }
__device__ __forceinline__ float to_float(__half value) { return __half2float(value); }
__device__ __forceinline__ float to_float(__nv_bfloat16 value) { return __bfloat162float(value); }

__device__ __forceinline__ void assign(double& to, float value) { to = value; }
__device__ __forceinline__ void assign(float& to, float value) { to = value; }
__device__ __forceinline__ void assign(__half& to, float value) { to = __float2half_rn(value); }
__device__ __forceinline__ void assign(__nv_bfloat16& to, float value) {
  to = __float2bfloat16_rn(value);
}

// Calls `action` with a value of the view's float type. The branch is the same in all threads.
template <class Action>
__device__ __forceinline__ auto with_float_type(const View& view, Action action) {
  if (view.dtype.bits == 32) return action(float{});
  if (view.dtype.code == MOE_BFLOAT) return action(__nv_bfloat16{});
  if (view.dtype.bits == 16) return action(__half{});
  return action(double{});
}

__device__ __forceinline__ float load_real(const View& view, int64_t row, int64_t column) {
  return with_float_type(
      view, [&](auto type) { return to_float(*view.at<decltype(type)>(row, column)); });
}

__device__ __forceinline__ int64_t load_integer(const View& view, int64_t row, int64_t column) {
  const bool is_signed = view.dtype.code == MOE_INT;
  switch (view.dtype.bits) {
    case 8:
      return is_signed ? int64_t{*view.at<int8_t>(row, column)} : *view.at<uint8_t>(row, column);
    case 16:
      return is_signed ? int64_t{*view.at<int16_t>(row, column)} : *view.at<uint16_t>(row, column);
    case 32:
      return is_signed ? int64_t{*view.at<int32_t>(row, column)} : *view.at<uint32_t>(row, column);
    default:
      return *view.at<int64_t>(row, column);
  }
}

template <class T>
inline constexpr int kPerVector = kVectorBytes / sizeof(T);

// Reads one aligned 16-byte piece into kPerVector<T> floats.
template <class T>
__device__ __forceinline__ void load_piece(const T* address, float* to) {
  const auto bits = load_vector<uint4>(address);
  T values[kPerVector<T>];
  memcpy(static_cast<void*>(values), &bits, sizeof(bits));
#pragma unroll
  for (int i = 0; i < kPerVector<T>; ++i) to[i] = to_float(values[i]);
}

template <class T>
__device__ __forceinline__ void store_piece(T* address, const float* from) {
  T values[kPerVector<T>];
#pragma unroll
  for (int i = 0; i < kPerVector<T>; ++i) assign(values[i], from[i]);
  uint4 bits;
  memcpy(&bits, values, sizeof(bits));
  store_vector(address, bits);
}

}  // namespace moe::kernels::MOE_BACKEND

#include "tests/plugin/common/tensors.hpp"

#include <bit>

#include "tests/plugin/common/arithmetic.hpp"

namespace variants {
namespace {

template <class T>
T& as(char* address) {
  return *reinterpret_cast<T*>(address);
}

double load(char* at, moe_dtype dtype) {
  if (dtype.code == MOE_BFLOAT) return std::bit_cast<float>(uint32_t{as<uint16_t>(at)} << 16U);
  if (dtype.code == MOE_FLOAT && dtype.bits == 16) return static_cast<double>(as<_Float16>(at));
  if (dtype.code == MOE_FLOAT) return dtype.bits == 32 ? as<float>(at) : as<double>(at);
  if (dtype.bits == 8) return as<int8_t>(at);
  return dtype.bits == 32 ? as<int32_t>(at) : static_cast<double>(as<int64_t>(at));
}

void store(char* at, moe_dtype dtype, double value) {
  const auto narrow = static_cast<float>(value);
  if (dtype.code == MOE_BFLOAT) {
    const float rounded = Arithmetic(Format::kBF16).round(narrow);
    as<uint16_t>(at) = static_cast<uint16_t>(std::bit_cast<uint32_t>(rounded) >> 16U);
  } else if (dtype.code == MOE_FLOAT && dtype.bits == 16) {
    as<_Float16>(at) = static_cast<_Float16>(narrow);
  } else if (dtype.code == MOE_FLOAT && dtype.bits == 32) {
    as<float>(at) = narrow;
  } else if (dtype.code == MOE_FLOAT) {
    as<double>(at) = value;
  } else if (dtype.bits == 8) {
    as<int8_t>(at) = static_cast<int8_t>(value);
  } else if (dtype.bits == 32) {
    as<int32_t>(at) = static_cast<int32_t>(value);
  } else {
    as<int64_t>(at) = static_cast<int64_t>(value);
  }
}

char* element_at(const moe_tensor& tensor, int64_t offset) {
  return static_cast<char*>(moe_data(&tensor)) + offset * (tensor.dtype.bits / 8);
}

}  // namespace

char* Table::address(int64_t row, int64_t column) const {
  int64_t offset = 0;
  if (tensor_->ndim >= 1) offset += column * tensor_->strides[tensor_->ndim - 1];
  if (tensor_->ndim >= 2) offset += row * tensor_->strides[0];
  return element_at(*tensor_, offset);
}

double Table::get(int64_t row, int64_t column) const {
  return load(address(row, column), tensor_->dtype);
}

void Table::set(int64_t row, int64_t column, double value) const {
  if (tensor_ != nullptr) store(address(row, column), tensor_->dtype, value);
}

std::vector<char> Table::packed_rows(int64_t first, int64_t count) const {
  std::vector<char> bytes;
  for (int64_t i = 0; i < count * extent(1); ++i) {
    const char* element = address(first + i / extent(1), i % extent(1));
    bytes.insert(bytes.end(), element, element + element_bytes());
  }
  return bytes;
}

char* Flat::address(int64_t index) const {
  int64_t offset = 0;
  for (int d = tensor_->ndim - 1; d >= 0; --d) {
    offset += index % tensor_->shape[d] * tensor_->strides[d];
    index /= tensor_->shape[d];
  }
  return element_at(*tensor_, offset);
}

float Flat::get(int64_t index) const {
  return static_cast<float>(load(address(index), tensor_->dtype));
}

void Flat::set(int64_t index, float value) const {
  if (tensor_ != nullptr) store(address(index), tensor_->dtype, value);
}

void Flat::set_row(int64_t row, const Floats& values) const {
  for (int64_t i = 0; i < std::ssize(values); ++i) set(row * std::ssize(values) + i, values[i]);
}

}  // namespace variants

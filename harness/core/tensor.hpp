#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "harness/core/dtype.hpp"

namespace moe {

using Shape = std::vector<int64_t>;

inline constexpr size_t kMaxDimensions = 8;
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

// Throws an input error for a negative extent or one past the limits above.
int64_t element_count(const Shape& shape);
std::string to_string(const Shape& shape);

// A packed, row-major host tensor. Copies share their bytes.
class Tensor {
 public:
  Tensor(DType dtype, Shape shape);  // of zeros
  static Tensor of(DType dtype, Shape shape, const std::vector<double>& values);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t extent(size_t dimension) const { return shape_.at(dimension); }
  int64_t size() const { return size_; }

  std::span<std::byte> bytes() { return {bytes_.get(), byte_offset(size_)}; }
  std::span<const std::byte> bytes() const { return {bytes_.get(), byte_offset(size_)}; }

  double real(int64_t index) const;
  int64_t integer(int64_t index) const { return decode_integer(dtype_, at(index)); }
  // Every long generation or check passes through these two, so they also throw Interrupted.
  void read(int64_t first, std::span<double> to) const;
  void write(int64_t first, std::span<const double> from);
  void set(int64_t index, double value) { write(index, {&value, 1}); }

 private:
  size_t byte_offset(int64_t index) const { return static_cast<size_t>(index) * element_bytes_; }
  std::byte* at(int64_t index) const { return bytes_.get() + byte_offset(index); }

  DType dtype_;
  Shape shape_;
  int64_t size_;
  size_t element_bytes_;
  std::shared_ptr<std::byte> bytes_;
};

// The first element from `first` up to `end` that is NaN, or outside [least, most].
std::optional<int64_t> find_outside(const Tensor& tensor, int64_t first, int64_t end, double least,
                                    double most);

// Keeps these indices along one dimension. Throws an input error for one that is not there.
Tensor take(const Tensor& tensor, size_t dimension, const std::vector<int64_t>& kept);

using Tensors = std::map<std::string, Tensor, std::less<>>;

// nullptr when there is none of that name.
const Tensor* find(const Tensors& tensors, std::string_view name);

// 16 hex digits that cover dtype, shape and bytes.
std::string digest(const Tensor& tensor);
uint64_t hash_text(std::string_view text, uint64_t seed = 0);

}  // namespace moe

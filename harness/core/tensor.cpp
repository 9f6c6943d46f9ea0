#include "harness/core/tensor.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"

namespace moe {

int64_t element_count(const Shape& shape) {
  if (shape.size() > kMaxDimensions) {
    bad_input("a shape has {} dimensions; the limit is {}", shape.size(), kMaxDimensions);
  }
  int64_t without_zeros = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) bad_input("shape {} has a negative extent", to_string(shape));
    if (extent > kMaxElements / without_zeros) {
      bad_input("shape {} is past the limit of 2^40 elements", to_string(shape));
    }
    without_zeros *= std::max<int64_t>(extent, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : without_zeros;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      element_bytes_(size_of(dtype)),
      // calloc gets large blocks from the kernel already zeroed.
      bytes_(static_cast<std::byte*>(std::calloc(std::max<size_t>(byte_offset(size_), 1), 1)),
             [](std::byte* memory) { std::free(memory); }) {
  if (!bytes_) throw std::bad_alloc();
}

Tensor Tensor::of(DType dtype, Shape shape, const std::vector<double>& values) {
  Tensor tensor(dtype, std::move(shape));
  if (std::ssize(values) != tensor.size()) throw std::logic_error("values do not fill the shape");
  tensor.write(0, values);
  return tensor;
}

void Tensor::read(int64_t first, std::span<double> to) const {
  throw_if_interrupted();
  decode(dtype_, at(first), to);
}

void Tensor::write(int64_t first, std::span<const double> from) {
  throw_if_interrupted();
  encode(dtype_, from, at(first));
}

double Tensor::real(int64_t index) const {
  double value = 0;
  read(index, {&value, 1});
  return value;
}

std::optional<int64_t> find_outside(const Tensor& tensor, int64_t first, int64_t end, double least,
                                    double most) {
  std::array<double, 1024> chunk;
  for (; first < end; first += std::ssize(chunk)) {
    const std::span values(chunk.data(), std::min<size_t>(chunk.size(), end - first));
    tensor.read(first, values);
    const auto found =
        std::ranges::find_if(values, [=](double x) { return !(x >= least && x <= most); });
    if (found != values.end()) return first + (found - values.begin());
  }
  return std::nullopt;
}

Tensor take(const Tensor& tensor, size_t dimension, const std::vector<int64_t>& kept) {
  Shape shape = tensor.shape();
  const int64_t extent = std::exchange(shape.at(dimension), std::ssize(kept));
  if (std::ranges::any_of(kept, [&](int64_t index) { return index < 0 || index >= extent; })) {
    bad_input("an index is outside the shape {}", to_string(tensor.shape()));
  }
  Tensor taken(tensor.dtype(), shape);
  const size_t slice =
      size_of(tensor.dtype()) * element_count({shape.begin() + dimension + 1, shape.end()});
  for (size_t i = 0; i * slice < taken.bytes().size(); ++i) {
    const size_t from = i / kept.size() * extent + kept[i % kept.size()];
    std::ranges::copy(tensor.bytes().subspan(from * slice, slice),
                      taken.bytes().begin() + i * slice);
  }
  return taken;
}

const Tensor* find(const Tensors& tensors, std::string_view name) {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

uint64_t hash_text(std::string_view text, uint64_t seed) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

std::string digest(const Tensor& tensor) {
  const uint64_t seed = hash_text(to_string(tensor.shape()), hash_text(info(tensor.dtype()).name));
  return fmt::format("{:016x}",
                     XXH3_64bits_withSeed(tensor.bytes().data(), tensor.bytes().size(), seed));
}

}  // namespace moe

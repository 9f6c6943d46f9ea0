#include "harness/worker/input_image.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "harness/worker/device.hpp"

namespace moe {

Tensor lay_out(const Tensor& tensor, const Layout& layout) {
  const Shape& shape = tensor.shape();
  if (layout == Layout::packed(shape)) return tensor;
  Tensor image(tensor.dtype(), {layout.span(shape)});
  std::ranges::fill(image.bytes(), kGuardByte);
  const bool whole_rows = !shape.empty() && layout.strides.back() == 1;
  const int64_t run = whole_rows ? shape.back() : 1;
  const auto bytes = static_cast<int64_t>(size_of(tensor.dtype()));
  for (int64_t first = 0; first < tensor.size(); first += run) {
    int64_t place = layout.offset;
    int64_t rest = first;
    for (size_t d = shape.size(); d-- > 0; rest /= shape[d]) {
      place += rest % shape[d] * layout.strides[d];
    }
    std::memcpy(image.bytes().data() + place * bytes, tensor.bytes().data() + first * bytes,
                static_cast<size_t>(run * bytes));
  }
  return image;
}

bool check_unchanged(const std::string& name, const Tensor& image, size_t first,
                     std::span<const std::byte> after, Verdict& verdict) {
  const std::span<const std::byte> before = image.bytes().subspan(first);
  if (after.empty() || std::memcmp(after.data(), before.data(), after.size()) == 0) return true;
  verdict.fail("inputs_unchanged", [&](Failure& failure) {
    failure.message = fmt::format("the input '{}' was changed", name);
    failure.where = {{"byte", std::ranges::mismatch(after, before).in2 - image.bytes().begin()}};
  });
  return false;
}

}  // namespace moe

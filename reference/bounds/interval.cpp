#include "reference/bounds/interval.hpp"

#include <stdexcept>

namespace moe::reference {

std::vector<Bounded> sums_of_others(const std::vector<Bounded>& terms) {
  std::vector<Bounded> sums(terms.size());
  Bounded before;
  Bounded after;
  for (size_t i = 0, j = terms.size(); j-- > 0; ++i) {
    sums[i] += before;
    before += terms[i];
    sums[j] += after;
    after += terms[j];
  }
  return sums;
}

Format Format::named(std::string_view name) {
  constexpr double kLargestF32 = std::numeric_limits<float>::max();
  // GPUs flush subnormals of f32's range to zero, but keep those of f16. Tensor cores may cut an
  // operand to tf32 instead of rounding it, which doubles its unit.
  if (name == "f32") return {24, 0x1p-24, 0x1p-126, 0x1p-126, kLargestF32};
  if (name == "tf32") return {11, 0x1p-10, 0x1p-126, 0x1p-126, 0x1.ffcp127};
  if (name == "f16") return {11, 0x1p-11, 0x1p-14, 0x1p-24, 65504};
  if (name == "bf16") return {8, 0x1p-8, 0x1p-126, 0x1p-126, 0x1.fep127};
  if (name == "f64") return {53, 0x1p-53, 0x1p-1022, 0x1p-1022, std::numeric_limits<double>::max()};
  throw std::logic_error("not a floating-point format");
}

double Format::nearest(double value) const {
  if (!std::isfinite(value)) return value;
  const double result = std::nearbyint(value / ulp(value)) * ulp(value);
  return std::abs(result) > largest ? std::copysign(kInfinity, value) : result;
}

}  // namespace moe::reference

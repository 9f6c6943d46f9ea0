#include "tests/plugin/common/arithmetic.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <string>

namespace variants {

Format format_attribute(const moe_call& call, const char* name) {
  if (moe_is(&call, name, "f32") != 0) return Format::kF32;
  if (moe_is(&call, name, "tf32") != 0) return Format::kTF32;
  if (moe_is(&call, name, "f16") != 0) return Format::kF16;
  if (moe_is(&call, name, "bf16") != 0) return Format::kBF16;
  throw std::runtime_error("the attribute '" + std::string(name) + "' names no known format");
}

// To nearest, except that tf32 truncates.
float Arithmetic::round(float value) const {
  if (format_ == Format::kF32) return value;
  if (format_ == Format::kF16) return static_cast<float>(static_cast<_Float16>(value));
  if (std::isnan(value)) return value;
  const auto bits = std::bit_cast<uint32_t>(value);
  if (format_ == Format::kTF32) return std::bit_cast<float>(bits & 0xFFFFE000U);
  return std::bit_cast<float>((bits + 0x7FFF + (bits >> 16U & 1U)) & 0xFFFF0000U);
}

float Arithmetic::exp(float value) const { return round(arithmetic::steps.exp(value)); }

Floats Arithmetic::softmax(const Floats& logits) const {
  Floats scores = arithmetic::steps.softmax_numerators(*this, logits);
  const float sum = round(std::accumulate(scores.rbegin(), scores.rend(), 0.0F));
  for (float& score : scores) score = round(score / sum);
  return scores;
}

float Arithmetic::log_sum_exp(const Floats& logits) const {
  const float largest = std::ranges::max(logits);
  float sum = 0;
  for (const float z : logits) sum += exp(round(z - largest));
  return round(largest + round(std::log(round(sum))));
}

Arithmetic working_arithmetic(Format narrowest) {
  return Arithmetic(arithmetic::steps.working_format(narrowest));
}

Indices rank_by(const Floats& keys, Ties ties) {
  Indices order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  arithmetic::steps.break_ties(order, ties);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int i) { return std::isnan(keys[i]) ? -INFINITY : keys[i]; });
  return order;
}

namespace arithmetic {
namespace {

Floats softmax_numerators(const Arithmetic& math, const Floats& logits) {
  const float largest = std::ranges::max(logits);
  Floats numerators = logits;
  for (float& z : numerators) z = math.exp(math.round(z - largest));
  return numerators;
}

}  // namespace

constexpr Steps legal{
    .working_format = [](Format) { return Format::kF32; },
    .exp = [](float value) { return std::exp(value); },
    .softmax_numerators = softmax_numerators,
    .break_ties = [](Indices&, Ties) {},
};
Steps steps = legal;

}  // namespace arithmetic
}  // namespace variants

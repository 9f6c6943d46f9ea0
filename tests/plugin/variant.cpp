#include "tests/plugin/variant.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <numbers>
#include <numeric>

namespace variants {
namespace {

template <class T>
T& as(char* address) {
  return *reinterpret_cast<T*>(address);
}

float to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7FFF + (bits >> 16U & 1U)) & 0xFFFF0000U;
  return std::isnan(value) ? value : std::bit_cast<float>(rounded);
}

}  // namespace

const std::string& variant_name() {
  static const std::string chosen = [] {
    // A copy named VARIANT.variant plays that, so that one run can have two.
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&to_bfloat16), &library);
    const std::filesystem::path path = library.dli_fname;
    if (path.extension() == ".variant") return path.stem().string();
    const char* name = std::getenv("MOE_TEST_VARIANT");
    return std::string(name != nullptr ? name : "plain");
  }();
  return chosen;
}

bool plays(std::string_view variant) {
  static const std::string chosen =
      variant_name().starts_with("slower_") ? "plain" : variant_name();
  return variant == chosen;
}

bool gives_optional(std::string_view output) {
  if (plays("aux_loss_after_drop")) return output == "aux_loss";
  if (plays("reports_scaled_loss")) return output == "scaled_loss";
  // Only one gives `capacity`, so that the checker must infer it for the others.
  return plays("plain") || (output != "capacity" &&
                            (plays("other_ties") || plays("shuffled") || plays("low_precision")));
}

char* Table::address(int64_t row, int64_t column) const {
  const moe_tensor& t = *tensor_;
  int64_t index = 0;
  if (t.ndim >= 1) index += column * t.strides[t.ndim - 1];
  if (t.ndim >= 2) index += row * (plays("ignores_stride") ? t.shape[1] : t.strides[0]);
  void* first = plays("ignores_offset") ? t.data : moe_data(&t);
  return static_cast<char*>(first) + index * (t.dtype.bits / 8);
}

double Table::get(int64_t row, int64_t column) const {
  char* at = address(row, column);
  const moe_dtype dtype = tensor_->dtype;
  if (dtype.code == MOE_BFLOAT) return std::bit_cast<float>(uint32_t{as<uint16_t>(at)} << 16U);
  if (dtype.code == MOE_FLOAT && dtype.bits == 16) return static_cast<double>(as<_Float16>(at));
  if (dtype.code == MOE_FLOAT) return dtype.bits == 32 ? as<float>(at) : as<double>(at);
  if (dtype.bits == 8) return as<int8_t>(at);
  return dtype.bits == 32 ? as<int32_t>(at) : static_cast<double>(as<int64_t>(at));
}

void Table::set(int64_t row, int64_t column, double value) const {
  if (tensor_ == nullptr) return;
  char* at = address(row, column);
  const moe_dtype dtype = tensor_->dtype;
  const auto narrow = static_cast<float>(value);
  if (dtype.code == MOE_BFLOAT) {
    as<uint16_t>(at) = static_cast<uint16_t>(std::bit_cast<uint32_t>(to_bfloat16(narrow)) >> 16U);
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

std::vector<char> Table::row_bytes(int64_t first, int64_t count) const {
  std::vector<char> bytes;
  for (int64_t i = 0; i < count * extent(1); ++i) {
    const char* element = address(first + i / extent(1), i % extent(1));
    bytes.insert(bytes.end(), element, element + tensor_->dtype.bits / 8);
  }
  return bytes;
}

Arithmetic::Arithmetic(const moe_call& call) : format_("f32") {
  const moe_attribute* compute = moe_find_attribute(&call, "compute");
  if (plays("low_precision") && compute != nullptr) format_ = compute->text;
}

float Arithmetic::round(float value) const {
  if (format_ == "bf16") return to_bfloat16(value);
  if (format_ == "f16") return static_cast<float>(static_cast<_Float16>(value));
  if (format_ != "tf32" || std::isnan(value)) return value;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xFFFFE000U);
}

float Arithmetic::exp(float value) const {
  if (!plays("shuffled")) return round(std::exp(value));
  const float fast = std::exp2(value * std::numbers::log2e_v<float>);
  return fast < 0x1p-126F ? 0 : fast;
}

std::vector<float> Arithmetic::softmax(const std::vector<float>& logits) const {
  const float largest = plays("no_max_subtraction") ? 0 : std::ranges::max(logits);
  std::vector<float> scores(logits.size());
  std::ranges::transform(logits, scores.begin(), [&](float z) { return exp(round(z - largest)); });
  if (plays("fused_exp2")) {
    constexpr float kToBase2 = std::numbers::log2e_v<float>;
    std::ranges::transform(logits, scores.begin(), [&](float z) {
      return std::exp2(std::fma(z, kToBase2, -largest * kToBase2));
    });
  }
  const float sum = round(std::accumulate(scores.rbegin(), scores.rend(), 0.0F));
  for (float& score : scores) score = round(score / sum);
  return scores;
}

float Arithmetic::log_sum_exp(const std::vector<float>& logits) const {
  const float largest = std::ranges::max(logits);
  float sum = 0;
  for (const float z : logits) sum += exp(round(z - largest));
  return round(largest + round(std::log(round(sum))));
}

std::vector<int> rank_by(const std::vector<float>& keys, bool keep_order, std::mt19937& random) {
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  if (plays("ties_highest") || (plays("other_ties") && !keep_order)) std::ranges::reverse(order);
  if (plays("shuffled") && !keep_order) std::ranges::shuffle(order, random);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int i) { return std::isnan(keys[i]) ? -INFINITY : keys[i]; });
  return order;
}

}  // namespace variants

#include "harness/explore/listing.hpp"

#include <fmt/format.h>

#include "harness/core/text.hpp"

namespace moe {
namespace {

constexpr int64_t kMostListedElements = 4096;
constexpr int64_t kMostListedRows = 64;
constexpr int64_t kMostInlineElements = 8;

// Each reads back as the same value.
std::string element_text(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (belongs(dtype, DTypeClass::kFlag)) return std::to_string(tensor.integer(index));
  if (dtype == DType::kF64) return fmt::format("{}", tensor.real(index));
  if (belongs(dtype, DTypeClass::kFloat)) {
    return fmt::format("{}", static_cast<float>(tensor.real(index)));
  }
  uint64_t bits = 0;
  std::memcpy(&bits, &tensor.bytes()[index * size_of(dtype)], size_of(dtype));
  return fmt::format("{:#04x}", bits);
}

void list_tensor(const std::string& heading, const Tensor& tensor,
                 std::vector<std::string>& lines) {
  lines.push_back(heading);
  if (tensor.size() == 0) return;
  const int64_t width = tensor.shape().empty() ? 1 : tensor.shape().back();
  const int64_t rows = tensor.size() / width;
  if (tensor.size() > kMostListedElements || rows > kMostListedRows) {
    lines.back() += ": too large to print";
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<std::string> elements(width);
    for (int64_t i = 0; i < width; ++i) elements[i] = element_text(tensor, row * width + i);
    const std::string text = fmt::format("[{}]", join(elements, ", "));
    if (tensor.size() <= kMostInlineElements) {
      lines.back() += (row == 0 ? " = " : " ") + text;
    } else {
      lines.push_back("  " + text);
    }
  }
}

std::string heading_of(const std::string& label, const Tensor& tensor) {
  return fmt::format("{} {} {}", label, info(tensor.dtype()).name, to_string(tensor.shape()));
}

}  // namespace

std::vector<std::string> list_case(const Operation& operation, const CaseData& data) {
  std::vector<std::string> settings;
  for (const auto& [name, value] : data.attributes) {
    if (find_field(operation.attributes, name, "attribute").fallback == value) continue;
    settings.push_back(name + "=" + to_string(value));
  }
  std::vector<std::string> lines{fmt::format("{}({})", operation.name, join(settings, ", "))};
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    for (const auto& [name, tensor] : data.ranks[rank].inputs) {
      std::string heading = heading_of(data.label(rank, "in." + name), tensor);
      if (const auto layout = data.layouts.find(name); layout != data.layouts.end()) {
        heading += fmt::format(", strides {}, offset {}", to_string(layout->second.strides),
                               layout->second.offset);
      }
      list_tensor(heading, tensor, lines);
    }
    for (const auto& [name, tensor] : data.ranks[rank].outputs) {
      list_tensor(heading_of(data.label(rank, "out." + name), tensor), tensor, lines);
    }
  }
  return lines;
}

}  // namespace moe

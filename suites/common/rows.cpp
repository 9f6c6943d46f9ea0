#include "suites/common/rows.hpp"

#include <cstring>

#include "suites/common/designs.hpp"

namespace moe {

using reference::Indices;

std::string_view row_bytes(const Tensor& rows, int64_t row) {
  const size_t width = static_cast<size_t>(rows.extent(1)) * size_of(rows.dtype());
  return {reinterpret_cast<const char*>(rows.bytes().data()) + static_cast<size_t>(row) * width,
          width};
}

std::optional<int64_t> find_row(const Tensor& rows, std::string_view bytes) {
  for (int64_t row = 0; row < rows.extent(0); ++row) {
    if (row_bytes(rows, row) == bytes) return row;
  }
  return std::nullopt;
}

std::string describe_damage(std::string_view got, std::string_view wanted, DType dtype) {
  const auto first = static_cast<size_t>(std::ranges::mismatch(got, wanted).in1 - got.begin());
  return fmt::format("no row of the input; it first differs in column {}", first / size_of(dtype));
}

Indices read_indices(const Tensor& tensor) {
  return Indices::NullaryExpr(tensor.size(), [&](Eigen::Index i) { return tensor.integer(i); });
}

Tensor index_tensor(DType dtype, const Shape& shape, const Indices& values) {
  return Tensor::of(dtype, shape, {values.begin(), values.end()});
}

void check_indices(const Tensor* output, const char* name, const Indices& wanted,
                   const std::string& rule_text, const Location& place, const char* axis,
                   Verdict& verdict) {
  for (int64_t i = 0; output != nullptr && i < wanted.size(); ++i) {
    if (output->integer(i) == wanted[i]) continue;
    verdict.fail(name, [&](Failure& failure) {
      failure.message = rule_text;
      failure.where = (output->shape().empty() ? place : place.at(axis, i)).list();
      failure.got = std::to_string(output->integer(i));
      failure.wanted = std::to_string(wanted[i]);
    });
  }
}

bool check_row_count(const Tensor& output, const char* name, int64_t wanted, bool at_least,
                     const Location& place, Verdict& verdict) {
  if (at_least ? output.extent(0) >= wanted : output.extent(0) == wanted) return true;
  verdict.fail("row_count", [&](Failure& failure) {
    failure.message = fmt::format("'{}' has the wrong number of rows", name);
    failure.where = place.list();
    failure.got = std::to_string(output.extent(0));
    failure.wanted = fmt::format("{}{}", at_least ? "at least " : "", wanted);
  });
  return false;
}

Tensor design_rows(const Settings& axes, int64_t rows, int64_t first_tag, RandomStream random) {
  Tensor tensor(axes[kPayloadDType], {rows, axes[kHidden]});
  const std::span<std::byte> bytes = tensor.bytes();
  for (size_t first = 0; first < bytes.size(); first += sizeof(uint32_t)) {
    const uint32_t word = random.bits(static_cast<int64_t>(first / sizeof(uint32_t)));
    std::memcpy(&bytes[first], &word, std::min(sizeof(word), bytes.size() - first));
  }
  // Six bits a byte leave the top of every exponent clear.
  constexpr size_t kTagBytes = 5;
  const auto width = static_cast<size_t>(axes[kHidden]) * size_of(tensor.dtype());
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < std::min(width, kTagBytes); ++i) {
      bytes[row * width + i] = static_cast<std::byte>((first_tag + row) >> (6 * i) & 0x3F);
    }
  }
  if (axes[kRowDesign] == "any_bits") return tensor;
  const size_t element = size_of(tensor.dtype());
  for (size_t top = element - 1; top < bytes.size(); top += element) bytes[top] &= std::byte{0xBF};
  return tensor;
}

Indices design_ids(const Settings& axes, int64_t experts, const RandomStream& random) {
  const std::string& load = axes[kRouteLoad];
  const int64_t k = axes[kRoutes];
  const ZipfLoad zipf(experts);
  RandomStream draws = random;
  RandomStream drops = random.fork("drops");
  Indices ids(axes[kTokens] * k);
  std::vector<int64_t> taken_by(experts, -1);
  for (int64_t route = 0; route < ids.size(); ++route) {
    const int64_t token = route / k;
    int64_t id = load == "zipf" ? zipf.expert(draws.uniform(route)) : draws.below(route, experts);
    if (load == "one_expert") id = experts / 2;
    if (load == "last_experts") id = experts - 1 - id % std::min<int64_t>(experts, 2 * k);
    if (load == "repeated" && route % k % 2 == 1) id = ids[route - 1];
    // Otherwise, as from a router, a token's experts differ while there are enough.
    const bool may_repeat = load == "one_expert" || load == "repeated" || route % k >= experts;
    while (!may_repeat && taken_by[id] == token) id = (id + experts - 1) % experts;
    taken_by[id] = token;
    const bool dropped = load == "all_dropped" ||
                         (load == "dropped" && (token % 5 == 1 || drops.below(route, 3) == 0));
    ids[route] = dropped ? -1 : id;
  }
  return ids;
}

}  // namespace moe

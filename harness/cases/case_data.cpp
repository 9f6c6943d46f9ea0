#include "harness/cases/case_data.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/core/errors.hpp"

namespace moe {

Layout Layout::packed(const Shape& shape) {
  Layout layout{std::vector<int64_t>(shape.size()), 0};
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    layout.strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return layout;
}

int64_t Layout::span(const Shape& shape) const {
  if (element_count(shape) == 0) return offset;
  int64_t last = offset;
  for (size_t d = 0; d < shape.size(); ++d) last += (shape[d] - 1) * strides[d];
  return last + 1;
}

void Layout::check(const Shape& shape) const {
  if (strides.size() != shape.size()) {
    bad_input("strides {} do not fit the shape {}", to_string(strides), to_string(shape));
  }
  if (offset > kMaxElements) bad_input("the offset {} is past the limit of 2^40", offset);
  if (element_count(shape) == 0) return;
  std::vector<std::pair<int64_t, int64_t>> steps;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (strides[d] > kMaxElements / shape[d]) {
      bad_input("strides {} reach past the limit of 2^40 elements", to_string(strides));
    }
    if (shape[d] > 1) steps.emplace_back(strides[d], shape[d]);
  }
  std::ranges::sort(steps);
  int64_t covered = 1;
  for (const auto& [stride, extent] : steps) {
    if (stride < covered) {
      bad_input("strides {} make elements of the shape {} overlap", to_string(strides),
                to_string(shape));
    }
    covered += (extent - 1) * stride;
  }
}

Json to_json(const Layouts& layouts) {
  Json object = Json::object();
  for (const auto& [name, layout] : layouts) {
    object[name] = {{"strides", layout.strides}, {"offset", layout.offset}};
  }
  return object;
}

Layouts layouts_from_json(const Json& object) {
  if (!object.is_object()) bad_input("expected a JSON object, not {}", excerpt(object));
  static const auto offset_field = Field::integer("offset", 0, kMaxElements);
  Layouts layouts;
  for (const auto& item : object.items()) {
    const std::string& key = item.key();
    const Json& entry = item.value();
    with_context(key, [&] {
      check_keys(entry, "a layout", {"strides", "offset"});
      const int64_t offset =
          offset_field.read(value_from_json(entry.value("offset", Json(0)), "offset"));
      layouts[key.starts_with("in.") ? key.substr(3) : key] = {integers_member(entry, "strides"),
                                                               offset};
    });
  }
  return layouts;
}

std::string CaseData::label(size_t rank, std::string_view name) const {
  return ranks.size() > 1 ? fmt::format("rank{}.{}", rank, name) : std::string(name);
}

std::string CaseData::input_digest() const {
  uint64_t hash = 0;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const auto& [name, tensor] : ranks[rank].inputs) {
      hash = hash_text(label(rank, name) + digest(tensor), hash);
    }
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace moe

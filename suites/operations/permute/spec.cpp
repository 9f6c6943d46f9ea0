#include "suites/operations/exchange/spec.hpp"
#include "harness/core/errors.hpp"
#include "suites/common/contract.hpp"
#include "suites/common/designs.hpp"
#include "suites/operations/exchange/shrink.hpp"
#include "suites/operations/permute/check.hpp"

namespace moe::scatter {
namespace {

constexpr int64_t kMaxAlign = 65536;

// With `expert_map`, this many global experts stand for each local one.
constexpr int64_t kGlobalPerLocal = 3;

Field align_field() { return Field::integer("align", 1, kMaxAlign).by_default(1); }
Field order_field() { return Field::choice("order", {"any", "stable"}); }

// No expert without a route has padding.
int64_t most_rows(int64_t routes, int64_t experts, int64_t align) {
  return (routes + std::min(routes, experts) * (align - 1) + align - 1) / align * align;
}

void check_permute_axes(const Settings& axes) {
  element_count(
      {axes.integer("tokens"), axes.integer("k"), axes.has("hidden") ? axes.integer("hidden") : 1});
  if (!axes.has("hidden") && (axes.text("dtype") != "f32" || axes.text("input") != "finite")) {
    bad_input("'dtype' and 'input' need 'hidden'");
  }
}

double permute_footprint(const Settings& axes) {
  const int64_t rows = most_rows(axes.integer("tokens") * axes.integer("k"),
                                 axes.integer("experts"), axes.integer("align"));
  return static_cast<double>(rows + axes.integer("tokens")) * (row_size(axes) + 32);
}

CaseData generate_permute(const Settings& axes, const RandomStream& random) {
  const Shape routes{axes.integer("tokens"), axes.integer("k")};
  const int64_t experts = axes.integer("experts");
  const int64_t named = axes.flag("expert_map") ? kGlobalPerLocal * experts : experts;
  const DType index = parse_dtype(axes.text("index_dtype"));
  CaseData data;
  data.attributes = attributes_among(axes, permute().attributes);
  if (axes.text("padding") == "route_count") {
    data.attributes.set("padding_value", element_count(routes));
  }
  Tensors& inputs = data.ranks.emplace_back().inputs;
  inputs.emplace("ids", index_tensor(index, routes, design_ids(axes, named, random.fork("ids"))));
  if (axes.has("hidden")) inputs.emplace("x", design_rows(axes, routes[0], 0, random.fork("x")));
  if (axes.flag("expert_map")) {
    // The last global expert is local, so that -1 taken as an index from the end shows.
    inputs.emplace("expert_map", generate(index, {named}, [&](int64_t, int64_t id) {
                     return static_cast<double>(id % kGlobalPerLocal == kGlobalPerLocal - 1
                                                    ? experts - 1 - id / kGlobalPerLocal
                                                    : -1);
                   }));
  }
  apply_layout(axes.text("memory"), data);
  return data;
}

void check_permute_inputs(const CaseData& data) {
  const int64_t experts = data.attributes.integer("experts");
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const Tensors& inputs = data.ranks[rank].inputs;
    const Tensor& ids = inputs.at("ids");
    require_dimensions(data.label(rank, "in.ids"), ids, "[T, k]", 2);
    const Tensor* map = find(inputs, "expert_map");
    if (map != nullptr) {
      require_dimensions(data.label(rank, "in.expert_map"), *map, "a vector", 1);
      require_indices(data.label(rank, "in.expert_map"), *map, -1, experts - 1);
    }
    require_indices(data.label(rank, "in.ids"), ids, -1,
                    (map != nullptr ? map->size() : experts) - 1);
    if (const Tensor* x = find(inputs, "x")) {
      require_dimensions(data.label(rank, "in.x"), *x, "[T, H]", 2);
      require_shape(data.label(rank, "in.x"), *x, "[T, H]", {{ids.extent(0), x->extent(1)}});
    } else if (data.ranks[rank].outputs.contains("rows")) {
      bad_input("tensor '{}' is missing, so there can be no 'out.rows'", data.label(rank, "in.x"));
    }
  }
}

std::vector<OutputSpec> permute_outputs(const CaseData& data, size_t rank) {
  const Tensors& inputs = data.ranks[rank].inputs;
  const int64_t experts = data.attributes.integer("experts");
  const int64_t align = data.attributes.integer("align");
  const int64_t most = most_rows(inputs.at("ids").size(), experts, align);
  const int64_t used = reference::ExpertRows(experts_of_routes(inputs), experts, align).rows();
  constexpr DTypeClass kInteger = DTypeClass::kInteger;
  std::vector<OutputSpec> specs{
      {"route_of_row", kInteger, DType::kI32, {most}, true, false, used},
      {"offsets", kInteger, DType::kI64, {experts + 1}, false},
      {"row_of_route", kInteger, DType::kI32, inputs.at("ids").shape(), false},
      {"expert_of_block", kInteger, DType::kI32, {most / align}, false, false, used / align},
      {"padded_total", kInteger, DType::kI64, {}, false}};
  if (const Tensor* x = find(inputs, "x")) {
    specs.push_back({"rows", DTypeClass::kAny, x->dtype(), {most, x->extent(1)}, true, true, used});
  }
  return specs;
}

// Padding rows need not be written, nor a token read whose routes are all dropped.
Traffic permute_traffic(const CaseData& data, size_t rank) {
  Tensors maps = data.ranks[rank].inputs;
  const auto x = maps.extract("x");
  Traffic traffic = whole_tensors(maps, {permute_outputs(data, rank).front()});
  if (!x || x.mapped().size() == 0) return traffic;
  const int64_t tokens = x.mapped().extent(0);
  const reference::Indices experts = experts_of_routes(maps);
  const auto kept = (experts >= 0).reshaped(experts.size() / tokens, tokens);
  traffic.bytes += static_cast<double>((kept.count() + kept.colwise().any().count()) *
                                       std::ssize(row_bytes(x.mapped(), 0)));
  return traffic;
}

}  // namespace

const Operation& permute() {
  static const Operation described{
      .name = "permute",
      .attributes = {experts_axis(), align_field(),
                     Field::integer("padding_value", INT32_MIN, int64_t{1} << 52).by_default(-1),
                     order_field(), ranks_field()},
      .inputs = {{"ids", DTypeClass::kInteger},
                 {"x", DTypeClass::kAny, false},
                 {"expert_map", DTypeClass::kInteger, false}},
      .axes = {tokens_axis(), experts_axis(), routes_axis(), hidden_axis(), align_field(),
               Field::choice("padding", {"minus_one", "route_count"}), order_field(),
               Field::flag("expert_map"), route_load_axis(), any_dtype_axis(),
               index_dtype_axis("i32"), layout_axis("memory"), row_design_axis()},
      .how_axes = {"memory"},
      .check_axes = check_permute_axes,
      .footprint = permute_footprint,
      .generate = generate_permute,
      .check_inputs = check_permute_inputs,
      .outputs = permute_outputs,
      .judge = judge_permute,
      .traffic = permute_traffic,
      .cuts = permute_cuts,
  };
  return described;
}

}  // namespace moe::scatter

#include "suites/operations/exchange/spec.hpp"
#include "harness/core/errors.hpp"
#include "suites/common/contract.hpp"
#include "suites/common/designs.hpp"
#include "suites/common/eigen_views.hpp"
#include "suites/common/rows.hpp"
#include "suites/operations/exchange/shrink.hpp"

namespace moe::scatter {
namespace {

using reference::Indices;

void check_combine_axes(const Settings& axes) {
  element_count({axes.integer("tokens"), axes.integer("k"), axes.integer("hidden")});
  if (axes.text("input") == "cancelling" &&
      (axes.text("dtype") == "f16" || axes.text("compute") == "f16")) {
    bad_input("the input 'cancelling' is past the range of f16");
  }
}

double combine_footprint(const Settings& axes) {
  const int64_t rows = axes.integer("tokens") * (axes.integer("k") + 1) +
                       axes.integer("experts") * (axes.integer("align") - 1);
  return static_cast<double>(rows) * (row_size(axes) + 32);
}

// The rows are those of a real permutation. All that must not reach y is NaN.
CaseData generate_combine(const Settings& axes, const RandomStream& random) {
  const int64_t k = axes.integer("k");
  const int64_t hidden = axes.integer("hidden");
  const Shape routes{axes.integer("tokens"), k};
  const bool cancelling = axes.text("input") == "cancelling";
  Indices ids = design_ids(axes, axes.integer("experts"), random.fork("ids").unsalted());
  // A salt hands the same routes to other tokens, which keeps the number of rows.
  if (ids.size() > 0) {
    std::rotate(ids.begin(), ids.begin() + random.salt() * k % ids.size(), ids.end());
  }
  const reference::Permutation order(ids, axes.integer("experts"), axes.integer("align"));
  Indices row_of_route = Indices::Constant(ids.size(), -1);
  for (int64_t row = 0; row < order.rows(); ++row) {
    if (order.route_of_row[row] >= 0) row_of_route[order.route_of_row[row]] = row;
  }
  RandomStream values = random.fork("rows");
  RandomStream weights = random.fork("weights");
  const auto element = [&, values](int64_t row, int64_t column) mutable {
    const int64_t route = row < order.rows() ? order.route_of_row[row] : -1;
    if (route < 0) return std::nan("");
    constexpr std::array kCancelling{1e8, 1.0, -1e8};
    return cancelling ? kCancelling[route % k % 3] : 2 * values.symmetric(row * hidden + column);
  };
  const auto weight = [&](int64_t token, int64_t slot) {
    if (ids[token * k + slot] < 0) return std::nan("");
    return cancelling ? 1 : 1.25 * weights.uniform(token * k + slot) - 0.25;
  };
  const int64_t rows = order.rows() + (axes.flag("spare_row") ? 1 : 0);
  CaseData data;
  data.attributes = attributes_among(axes, combine().attributes);
  data.ranks.emplace_back().inputs = {
      {"rows", generate_in_chunks(parse_dtype(axes.text("dtype")), {rows, hidden}, element)},
      {"row_of_route", index_tensor(parse_dtype(axes.text("index_dtype")), routes, row_of_route)},
      {"weights", generate(parse_dtype(axes.text("weight_dtype")), routes, weight)}};
  apply_layout(axes.text("memory"), data);
  return data;
}

void check_combine_inputs(const CaseData& data) {
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const Tensors& inputs = data.ranks[rank].inputs;
    const Tensor& map = inputs.at("row_of_route");
    require_dimensions(data.label(rank, "in.rows"), inputs.at("rows"), "[R, H]", 2);
    require_dimensions(data.label(rank, "in.row_of_route"), map, "[T, k]", 2);
    require_shape(data.label(rank, "in.weights"), inputs.at("weights"), "[T, k]", {map.shape()});
    require_indices(data.label(rank, "in.row_of_route"), map, -1, inputs.at("rows").extent(0) - 1);
  }
}

std::vector<OutputSpec> combine_outputs(const CaseData& data, size_t rank) {
  const Tensors& inputs = data.ranks[rank].inputs;
  const Tensor& rows = inputs.at("rows");
  return {{"y",
           DTypeClass::kFloat,
           rows.dtype(),
           {inputs.at("row_of_route").extent(0), rows.extent(1)}}};
}

// Only the rows that routes name need be read.
Traffic combine_traffic(const CaseData& data, size_t rank) {
  Tensors routes = data.ranks[rank].inputs;
  const Tensor rows = routes.extract("rows").mapped();
  Traffic traffic = whole_tensors(routes, combine_outputs(data, rank));
  const int64_t kept = (read_indices(routes.at("row_of_route")) >= 0).count();
  traffic.bytes +=
      static_cast<double>(kept * rows.extent(1) * static_cast<int64_t>(size_of(rows.dtype())));
  return traffic;
}

}  // namespace

const Operation& combine() {
  static const Operation described{
      .name = "combine",
      .attributes = {compute_field(), ranks_field()},
      .inputs = {{"rows"}, {"row_of_route", DTypeClass::kInteger}, {"weights"}},
      .axes = {tokens_axis(), experts_axis(), routes_axis(), hidden_axis().mandatory(),
               Field::integer("align", 1, 65536).by_default(1), compute_field(), route_load_axis(),
               float_dtype_axis("dtype"), float_dtype_axis("weight_dtype"), index_dtype_axis("i32"),
               layout_axis("memory"), Field::choice("input", {"uniform", "cancelling"}),
               Field::flag("spare_row", true)},
      .how_axes = {"memory"},
      .check_axes = check_combine_axes,
      .footprint = combine_footprint,
      .generate = generate_combine,
      .check_inputs = check_combine_inputs,
      .outputs = combine_outputs,
      .judge = judge_combine,
      .traffic = combine_traffic,
      .cuts = combine_cuts,
  };
  return described;
}

}  // namespace moe::scatter

#include "suites/operations/capacity_gate/spec.hpp"

#include "harness/core/errors.hpp"
#include "suites/common/contract.hpp"
#include "suites/common/designs.hpp"

namespace moe::gates {
namespace {

// Large enough for "no limit", and small enough that every capacity is exact in a double.
constexpr int64_t kMaxCapacity = int64_t{1} << 52;

const Field& rule_field() {
  static const Field field = Field::choice(
      "capacity_rule", {"per_expert", "per_batch", "per_local_expert", "floor_per_expert"});
  return field;
}

std::vector<Field> attribute_fields() {
  return {k_field(),
          weighting_field(),
          Field::integer("capacity", 0, kMaxCapacity),
          Field::real("capacity_factor", 0, 1e9),
          rule_field(),
          Field::integer("min_capacity", 0, kMaxCapacity).by_default(0),
          Field::flag("shared"),
          Field::choice("drop", {"any", "position", "slot", "weight"}),
          Field::real("noise_eps", 0).by_default(0.1),
          aux_loss_field(),
          compute_field(),
          ranks_field()};
}

std::vector<Field> axis_fields() {
  std::vector<Field> attributes = attribute_fields();
  std::ranges::find(attributes, "capacity_factor", &Field::name)->name = "factor";
  std::ranges::find(attributes, "capacity_rule", &Field::name)->name = "rule";
  return concatenate(
      concatenate({tokens_axis(), experts_axis(), Field::integer("d_model", 1, 1 << 20)},
                  attributes),
      {Field::flag("bias"), Field::flag("noise"), Field::flag("draw"),
       Field::choice("mask", {"none", "tail", "random", "nan_padding", "all"}),
       Field::flag("uneven"), float_dtype_axis("dtype"), layout_axis(),
       Field::choice("input", input_designs())});
}

void check_rules(const Settings& attributes, int64_t tokens, int64_t experts, bool has_draw) {
  const int64_t k = attributes.integer("k");
  const int64_t ranks = attributes.integer("ranks");
  const std::string& drop = attributes.text("drop");
  const bool shared = attributes.flag("shared");
  check_experts_and_k(experts, k);
  if (attributes.has("capacity") && attributes.has("capacity_factor")) {
    bad_input("give 'capacity' or 'capacity_factor', not both");
  }
  if (attributes.has("capacity_factor") &&
      attributes.real("capacity_factor") * static_cast<double>(tokens * k * ranks) > kMaxCapacity) {
    bad_input("'capacity_factor' could make a capacity past the limit of 2^52");
  }
  if (has_draw && k != 2) bad_input("'draw' needs k = 2, not k = {}", k);
  if (has_draw && attributes.text("weighting") == "kept_softmax") {
    bad_input("'draw' cannot be used with the weighting 'kept_softmax'");
  }
  if (shared && drop != "any" && drop != "position") {
    bad_input("'shared' allows the drop policies 'any' and 'position', not '{}'", drop);
  }
  if (experts % ranks != 0) bad_input("{} experts do not divide among {} ranks", experts, ranks);
}

void check_axes(const Settings& axes) {
  element_count({axes.integer("ranks"), axes.integer("tokens"), axes.integer("experts")});
  check_rules(attributes_of(axes), axes.integer("tokens"), axes.integer("experts"),
              axes.flag("draw"));
  check_design(axes);
}

double footprint(const Settings& axes) {
  const auto experts = static_cast<double>(axes.integer("experts"));
  const auto width = static_cast<double>(axes.has("d_model") ? axes.integer("d_model") : 0);
  const auto tokens = static_cast<double>(axes.integer("tokens"));
  // The check keeps a record of each token that has a dropped route.
  const double record = 24 + 6 * static_cast<double>(axes.integer("k"));
  return static_cast<double>(axes.integer("ranks")) * 4 *
         (tokens * (4 * experts + width + record) + 2 * experts * width);
}

void check_shapes(const CaseData& data, size_t rank) {
  const Tensors& inputs = data.ranks[rank].inputs;
  const auto label = [&](const char* name) { return data.label(rank, std::string("in.") + name); };
  const auto has = [&](const char* name) { return inputs.contains(name); };
  if (has("logits") ? has("x") || has("weight") || has("bias") : !has("x") || !has("weight")) {
    bad_input("the inputs must be either '{}', or '{}' with '{}' and perhaps '{}'", label("logits"),
              label("x"), label("weight"), label("bias"));
  }
  for (const auto& [name, meaning] :
       {std::pair("logits", "[T, E]"), {"x", "[T, D]"}, {"weight", "[E, D]"}}) {
    if (has(name)) require_dimensions(label(name), inputs.at(name), meaning, 2);
  }
  const auto [tokens, experts] = shape_of(inputs);
  const auto require = [&](const char* name, const char* meaning, const Shape& shape) {
    if (has(name)) require_shape(label(name), inputs.at(name), meaning, {shape});
  };
  if (has("x")) {
    require("weight", "[E, D]", {experts, inputs.at("x").extent(1)});
    if (inputs.at("x").extent(1) == 0) bad_input("tensor '{}' has no columns", label("x"));
  }
  require("bias", "[E]", {experts});
  require("noise", "[T, E]", {tokens, experts});
  require("draw", "[T]", {tokens});
  require("mask", "[T]", {tokens});
  if (tokens > kMaxTokens) bad_input("{} tokens are past the limit of 2^30", tokens);
}

// Padding tokens may hold anything.
void check_values(const CaseData& data, size_t rank) {
  const Tensors& inputs = data.ranks[rank].inputs;
  const Tensor* mask = find(inputs, "mask");
  const int64_t tokens = shape_of(inputs).tokens;
  for (const auto& [name, tensor] : inputs) {
    const std::string label = data.label(rank, "in." + name);
    if (name == "weight" || name == "bias") {
      require_finite(label, tensor, 0, tensor.size());
    } else if (name != "mask") {
      const bool random = name == "noise" || name == "draw";
      for (int64_t token = 0; token < tokens; ++token) {
        const int64_t width = tensor.size() / tokens;
        if (!is_real(mask, token)) continue;
        // 1 itself is let in, since a 16-bit dtype rounds up to it.
        random ? require_range(label, tensor, token * width, width, 0, 1, "in [0, 1)")
               : require_finite(label, tensor, token * width, width);
      }
    }
  }
}

void check_inputs(const CaseData& data) {
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const Tensors& inputs = data.ranks[rank].inputs;
    check_shapes(data, rank);
    const auto [tokens, experts] = shape_of(inputs);
    if (const int64_t first = shape_of(data.ranks[0].inputs).experts; experts != first) {
      bad_input("rank {} has {} experts, but rank 0 has {}", rank, experts, first);
    }
    check_rules(data.attributes, tokens, experts, inputs.contains("draw"));
    check_values(data, rank);
  }
}

std::vector<OutputSpec> outputs(const CaseData& data, size_t rank) {
  const auto [tokens, experts] = shape_of(data.ranks[rank].inputs);
  const Shape routes{tokens, data.attributes.integer("k")};
  return {{"ids", DTypeClass::kInteger, DType::kI32, routes},
          {"weights", DTypeClass::kFloat, DType::kF32, routes},
          {"scores", DTypeClass::kFloat, DType::kF32, {tokens, experts}, false},
          {"capacity", DTypeClass::kInteger, DType::kI64, {}, false},
          {"aux_loss", DTypeClass::kFloat, DType::kF32, {}, false},
          {"z_loss", DTypeClass::kFloat, DType::kF32, {}, false}};
}

}  // namespace

const Field& weighting_field() {
  static const Field field =
      Field::choice("weighting", {"logit", "softmax", "selected_softmax", "kept_softmax"})
          .by_default("softmax");
  return field;
}

const Field& aux_loss_field() {
  static const Field field = Field::choice("aux_loss", {"all_routes", "first_choice", "kept"});
  return field;
}

GateShape shape_of(const Tensors& inputs) {
  if (const Tensor* logits = find(inputs, "logits")) return {logits->extent(0), logits->extent(1)};
  return {inputs.at("x").extent(0), inputs.at("weight").extent(0)};
}

reference::CapacityRules capacity_rules(const Settings& attributes, int64_t experts) {
  reference::CapacityRules rules;
  if (attributes.has("capacity")) rules.fixed = attributes.integer("capacity");
  if (attributes.has("capacity_factor")) rules.factor = attributes.real("capacity_factor");
  rules.rule = chosen<reference::CapacityRule>(attributes, rule_field());
  rules.least = attributes.integer("min_capacity");
  rules.k = attributes.integer("k");
  rules.experts = experts;
  rules.ranks = attributes.integer("ranks");
  return rules;
}

Settings attributes_of(const Settings& axes) {
  Settings attributes = attributes_among(axes, operation().attributes);
  if (axes.has("factor")) attributes.set("capacity_factor", axes.real("factor"));
  attributes.set("capacity_rule", axes.text("rule"));
  return attributes;
}

const Operation& operation() {
  constexpr DTypeClass kFloat = DTypeClass::kFloat;
  static const Operation described{
      .name = "capacity_gate",
      .attributes = attribute_fields(),
      .inputs = {{"logits", kFloat, false},
                 {"x", kFloat, false},
                 {"weight", kFloat, false},
                 {"bias", kFloat, false},
                 {"noise", kFloat, false},
                 {"draw", kFloat, false},
                 {"mask", DTypeClass::kFlag, false}},
      .axes = axis_fields(),
      .how_axes = {"layout"},
      .check_axes = check_axes,
      .footprint = footprint,
      .generate = generate_case,
      .check_inputs = check_inputs,
      .outputs = outputs,
      .judge = judge,
      .traffic = whole_tensors_of<outputs>,
      .cuts = cuts,
      .communicates =
          [](const CaseData& data) {
            return data.ranks.size() > 1 && data.attributes.flag("shared");
          },
  };
  return described;
}

}  // namespace moe::gates

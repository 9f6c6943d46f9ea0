#include "suites/operations/topk_select/spec.hpp"

#include "harness/core/errors.hpp"
#include "suites/common/contract.hpp"
#include "suites/common/designs.hpp"

namespace moe::topk {
namespace {

// The attributes that are also axes.
std::vector<Field> rule_fields() {
  return {k_field(),
          scoring_field(),
          Field::real("softcap", 0).by_default(0),
          Field::flag("renormalize"),
          Field::real("scale", -std::numeric_limits<float>::max()).by_default(1),
          Field::integer("groups", 1, kMaxExperts).by_default(1),
          Field::integer("top_groups", 1, kMaxExperts),
          Field::choice("group_score", {"top2_sum", "max"}),
          Field::flag("sorted"),
          Field::choice("ties", {"any", "lowest_index"}),
          compute_field(),
          Field::flag("fused", true)};
}

// It has no default, so that code which passes on every attribute meets it only where it is given.
Field epsilon_field() { return Field::real("renormalize_eps", 0, 1); }

void check_rules(const Settings& rules, int64_t experts) {
  const int64_t k = rules.integer("k");
  const int64_t groups = rules.integer("groups");
  const int64_t kept = top_groups(rules);
  check_experts_and_k(experts, k);
  if (experts % groups != 0) bad_input("{} experts do not divide into {} groups", experts, groups);
  if (kept > groups) bad_input("top_groups = {} is more than the {} groups", kept, groups);
  if (k > experts / groups * kept) {
    bad_input("k = {} is more than the {} experts in top_groups = {} groups", k,
              experts / groups * kept, kept);
  }
  if (groups > 1 && groups == experts && rules.text("group_score") == "top2_sum") {
    bad_input(
        "group_score 'top2_sum' needs two experts in a group, and each of the {} groups has one",
        groups);
  }
  if (rules.text("scoring") == "identity" && rules.flag("renormalize")) {
    bad_input("scoring 'identity' cannot be used with 'renormalize'");
  }
}

void check_axes(const Settings& axes) {
  check_rules(axes, axes.integer("experts"));
  element_count({axes.integer("tokens"), axes.integer("experts")});
  if (axes.text("bias") == "none" && (axes.flag("bias_2d") || axes.text("bias_dtype") != "f32")) {
    bad_input("'bias_2d' and 'bias_dtype' need a bias");
  }
}

double footprint(const Settings& axes) {
  return static_cast<double>(axes.integer("tokens") *
                             (4 * axes.integer("experts") + 8 * axes.integer("k")));
}

void check_inputs(const CaseData& data) {
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const Tensor& logits = data.ranks[rank].inputs.at("logits");
    require_dimensions(data.label(rank, "in.logits"), logits, "[T, E]", 2);
    const int64_t experts = logits.extent(1);
    check_rules(data.attributes, experts);
    if (const Tensor* bias = find(data.ranks[rank].inputs, "bias")) {
      require_shape(data.label(rank, "in.bias"), *bias, "[E] or [1, E]", {{experts}, {1, experts}});
      require_finite(data.label(rank, "in.bias"), *bias, 0, experts);
    }
  }
}

std::vector<OutputSpec> outputs(const CaseData& data, size_t rank) {
  const Shape routes{data.ranks[rank].inputs.at("logits").extent(0), data.attributes.integer("k")};
  return {{"ids", DTypeClass::kInteger, DType::kI32, routes},
          {"weights", DTypeClass::kFloat, DType::kF32, routes}};
}

}  // namespace

const Field& scoring_field() {
  static const Field field = Field::choice("scoring", {"softmax", "sigmoid", "identity"});
  return field;
}

const Operation& operation() {
  static const Operation described{
      .name = "topk_select",
      .attributes = concatenate(rule_fields(), {ranks_field(), epsilon_field()}),
      .inputs = {{"logits"}, {"bias", DTypeClass::kFloat, false}},
      .axes = concatenate(
          concatenate({tokens_axis(), experts_axis()}, rule_fields()),
          {Field::choice("bias", {"none", "small", "negative", "large", "ties"}),
           Field::flag("bias_2d"), float_dtype_axis("bias_dtype"), float_dtype_axis("dtype"),
           layout_axis(), Field::choice("input", all_logit_designs()), epsilon_field()}),
      .how_axes = {"fused", "layout", "renormalize_eps"},
      .check_axes = check_axes,
      .footprint = footprint,
      .generate = generate_case,
      .check_inputs = check_inputs,
      .outputs = outputs,
      .judge = judge,
      .traffic = whole_tensors_of<outputs>,
      .cuts = cuts,
  };
  return described;
}

}  // namespace moe::topk

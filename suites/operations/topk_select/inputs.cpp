#include "suites/common/contract.hpp"
#include "suites/common/designs.hpp"
#include "suites/operations/topk_select/spec.hpp"

namespace moe::topk {
namespace {

Tensor design_bias(const Settings& axes, RandomStream random) {
  const std::string& design = axes.text("bias");
  const DType dtype = parse_dtype(axes.text("bias_dtype"));
  const int64_t experts = axes.integer("experts");
  const Shape shape = axes.flag("bias_2d") ? Shape{1, experts} : Shape{experts};
  if (design == "small") return uniform_tensor(dtype, shape, random, 0, 0.1);
  if (design == "negative") return uniform_tensor(dtype, shape, random, -2.5, 1);
  if (design == "large") return uniform_tensor(dtype, shape, random, 10, 4);
  return generate(dtype, shape,
                  [&](int64_t, int64_t e) { return random.below(e, 2) == 0 ? 0 : 0.25; });
}

}  // namespace

CaseData generate_case(const Settings& axes, const RandomStream& random) {
  CaseData data;
  data.attributes = attributes_among(axes, operation().attributes);
  Tensors& inputs = data.ranks.emplace_back().inputs;
  inputs.emplace("logits", design_logits(axes, axes.integer("tokens"), random.fork("logits")));
  if (axes.text("bias") != "none") inputs.emplace("bias", design_bias(axes, random.fork("bias")));
  apply_layout(axes.text("layout"), data);
  return data;
}

}  // namespace moe::topk

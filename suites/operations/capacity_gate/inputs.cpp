#include <cmath>

#include "harness/core/errors.hpp"
#include "suites/common/designs.hpp"
#include "suites/operations/capacity_gate/spec.hpp"

namespace moe::gates {
namespace {

// Under `uneven`, rank 1 is idle and each further rank has a few more tokens.
int64_t tokens_on(const Settings& axes, int64_t rank) {
  const int64_t tokens = axes.integer("tokens");
  if (!axes.flag("uneven")) return tokens;
  return rank == 1 ? 0 : tokens + 3 * rank;
}

Tensor design_x(const Settings& axes, int64_t tokens, const RandomStream& random) {
  const std::string& design = axes.text("input");
  const DType dtype = parse_dtype(axes.text("dtype"));
  const int64_t width = axes.integer("d_model");
  if (design == "uniform") return uniform_tensor(dtype, {tokens, width}, random);
  RandomStream values = random;
  RandomStream places = random.fork("places");
  return generate(dtype, {tokens, width}, [&](int64_t token, int64_t d) {
    if (design != "sparse") return values.bell(token * width + d);
    // The last column is always used, since a loop's tail is where terms get lost.
    const bool used = d == width - 1 || d == places.below(token, width);
    return used ? values.bell(token * width + d) : 0;
  });
}

Tensor design_weight(const Settings& axes, RandomStream random) {
  const std::string& design = axes.text("input");
  const int64_t width = axes.integer("d_model");
  const double size = design == "sparse" ? 2 : 3 / std::sqrt(static_cast<double>(width));
  return generate(parse_dtype(axes.text("dtype")), {axes.integer("experts"), width},
                  [&](int64_t expert, int64_t d) {
                    return size *
                           random.symmetric((design == "ties" ? expert / 2 : expert) * width + d);
                  });
}

Tensor design_bias(const Settings& axes, RandomStream random) {
  const bool in_pairs = axes.text("input") == "ties";
  return generate(parse_dtype(axes.text("dtype")), {axes.integer("experts")},
                  [&](int64_t, int64_t e) { return 0.5 * random.symmetric(in_pairs ? e / 2 : e); });
}

Tensor design_mask(const std::string& design, int64_t tokens, RandomStream random) {
  return generate(DType::kBool, {tokens}, [&](int64_t, int64_t token) {
    if (design == "all") return false;
    return design == "tail" ? token < tokens * 2 / 3 : random.below(token, 3) != 0;
  });
}

void fill_padding_with_nan(Tensor& rows, const Tensor& mask) {
  const std::vector<double> nans(rows.extent(1), std::nan(""));
  for (int64_t token = 0; token < mask.size(); ++token) {
    if (!is_real(&mask, token)) rows.write(token * rows.extent(1), nans);
  }
}

Tensors token_inputs(const Settings& axes, int64_t tokens, const RandomStream& random) {
  Tensors inputs;
  Tensor& rows = axes.has("d_model")
                     ? inputs.emplace("x", design_x(axes, tokens, random.fork("x"))).first->second
                     : inputs.emplace("logits", design_logits(axes, tokens, random.fork("logits")))
                           .first->second;
  if (axes.flag("noise")) {
    inputs.emplace("noise", uniform_tensor(DType::kF32, {tokens, axes.integer("experts")},
                                           random.fork("noise")));
  }
  if (axes.flag("draw")) {
    inputs.emplace("draw", uniform_tensor(DType::kF32, {tokens}, random.fork("draw")));
  }
  if (const std::string& design = axes.text("mask"); design != "none") {
    const Tensor mask = design_mask(design, tokens, random.fork("mask"));
    if (design == "nan_padding") fill_padding_with_nan(rows, mask);
    inputs.emplace("mask", mask);
  }
  return inputs;
}

}  // namespace

std::vector<std::string> input_designs() {
  std::vector<std::string> designs = finite_logit_designs();
  designs.emplace_back("sparse");
  return designs;
}

void check_design(const Settings& axes) {
  const std::string& input = axes.text("input");
  if (axes.has("d_model")) {
    if (input != "normal" && input != "uniform" && input != "sparse" && input != "ties") {
      bad_input("with 'd_model', 'input' is normal, uniform, sparse or ties, not {}", input);
    }
  } else if (input == "sparse" || axes.flag("bias")) {
    bad_input("'bias' and the input 'sparse' need 'd_model'");
  }
  if (!axes.has("factor") && axes.text("rule") != "per_expert") bad_input("'rule' needs 'factor'");
  if (axes.flag("uneven") && axes.integer("ranks") == 1) bad_input("'uneven' needs several ranks");
  if (input == "huge" && axes.text("compute") == "f16") {
    bad_input("the input 'huge' is past the range of compute f16");
  }
}

CaseData generate_case(const Settings& axes, const RandomStream& random) {
  CaseData data;
  data.attributes = attributes_of(axes);
  Tensors parameters;
  if (axes.has("d_model")) parameters.emplace("weight", design_weight(axes, random.fork("weight")));
  if (axes.flag("bias")) parameters.emplace("bias", design_bias(axes, random.fork("bias")));
  for (int64_t rank = 0; rank < axes.integer("ranks"); ++rank) {
    Tensors& inputs = data.ranks.emplace_back().inputs;
    inputs = token_inputs(axes, tokens_on(axes, rank), random.fork(fmt::format("rank{}", rank)));
    inputs.insert(parameters.begin(), parameters.end());
  }
  apply_layout(axes.text("layout"), data);
  return data;
}

}  // namespace moe::gates

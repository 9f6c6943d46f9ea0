#include "suites/operations/capacity_gate/logit_rows.hpp"

#include "harness/core/errors.hpp"
#include "suites/common/eigen_views.hpp"
#include "suites/operations/capacity_gate/spec.hpp"

namespace moe::gates {
namespace {

constexpr int64_t kBlockTokens = 64;

}  // namespace

LogitRows::LogitRows(const reference::Arithmetic& arithmetic, const Tensors& inputs,
                     double noise_eps)
    : arithmetic_(arithmetic), inputs_(inputs), noise_eps_(noise_eps) {
  const Tensor* weight = find(inputs, "weight");
  if (weight == nullptr) return;
  weight_ = arithmetic.operand(read_rows(*weight, 0, weight->extent(0)));
  const Tensor* bias = find(inputs, "bias");
  bias_ = bias != nullptr ? read_row(*bias, 0) : reference::Row::Zero(weight->extent(0));
}

void LogitRows::project_from(int64_t token) {
  const Tensor& all = inputs_.at("x");
  reference::Matrix x = read_rows(all, token, std::min(kBlockTokens, all.extent(0) - token));
  // What padding holds must not widen the bounds of real tokens.
  for (int64_t t = 0; t < x.rows(); ++t) {
    if (!is_real(find(inputs_, "mask"), token + t)) x.row(t).setZero();
  }
  block_start_ = token;
  if (weight_) block_ = arithmetic_.project(arithmetic_.operand(std::move(x)), *weight_, bias_);
}

reference::Logits LogitRows::row(int64_t token) {
  reference::Logits z;
  if (weight_) {
    if (token >= block_start_ + block_.first.rows()) project_from(token);
    z = {block_.first.row(token - block_start_), block_.second.row(token - block_start_)};
  } else {
    z = arithmetic_.operands(read_row(inputs_.at("logits"), token));
  }
  if (const Tensor* noise = find(inputs_, "noise")) {
    z = arithmetic_.add_noise(z, read_row(*noise, token), noise_eps_);
  }
  Eigen::Index expert = 0;
  // A masking value such as -1e9 may round to -inf in `compute`, which does a softmax no harm.
  if (z.value.abs().maxCoeff(&expert) >= reference::Format::named("f32").overflow() ||
      std::abs(z.value.maxCoeff(&expert)) >= arithmetic_.format().overflow()) {
    bad_input(
        "the logit of token {} for expert {} is {:g}, which is not finite in the 'compute' format",
        token, expert, z.value[expert]);
  }
  return z;
}

}  // namespace moe::gates

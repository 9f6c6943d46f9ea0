#include "suites/operations/capacity_gate/logit_rows.hpp"

#include "harness/core/errors.hpp"
#include "reference/capacity_gate/capacity_gate.hpp"
#include "suites/common/eigen_views.hpp"
#include "suites/operations/capacity_gate/spec.hpp"

namespace moe::capacity_gate {
namespace {

constexpr int64_t kBlockTokens = 128;

}  // namespace

LogitRows::LogitRows(const reference::Format& compute, const Tensors& inputs, double noise_eps)
    : compute_(compute), inputs_(inputs), noise_eps_(noise_eps) {
  const Tensor* weight = find(inputs, "weight");
  if (weight == nullptr) return;
  weight_ = transposed(operand(read_rows(*weight, 0, weight->extent(0)), compute));
  if (const Tensor* bias = find(inputs, "bias")) bias_ = operand(read_row(*bias, 0), compute);
}

void LogitRows::project_from(int64_t token) {
  const Tensor& all = inputs_.at("x");
  reference::Matrix x = read_rows(all, token, std::min(kBlockTokens, all.extent(0) - token));
  // What padding holds must not widen the bounds of real tokens.
  for (int64_t t = 0; t < x.rows(); ++t) {
    if (!is_real(find(inputs_, "mask"), token + t)) x.row(t).setZero();
  }
  block_start_ = token;
  if (weight_) block_ = product(operand(x, compute_), *weight_, compute_, bias_);
}

reference::BoundedRow LogitRows::row(int64_t token) {
  reference::BoundedRow z;
  if (weight_) {
    if (token >= block_start_ + block_.exact.rows()) project_from(token);
    z = block_.row(token - block_start_);
  } else {
    z = operand(read_row(inputs_.at("logits"), token), compute_);
  }
  if (const Tensor* noise = find(inputs_, "noise")) {
    z = with_noise(std::move(z), read_row(*noise, token), noise_eps_, compute_);
  }
  Eigen::Index expert = 0;
  // A masking value such as -1e9 may round to -inf in `compute`, which does a softmax no harm.
  if (z.exact.abs().maxCoeff(&expert) >= reference::kF32Format.overflow() ||
      std::abs(z.exact.maxCoeff(&expert)) >= compute_.overflow()) {
    bad_input(
        "the logit of token {} for expert {} is {:g}, which is not finite in the 'compute' format",
        token, expert, z.exact[expert]);
  }
  return z;
}

}  // namespace moe::capacity_gate

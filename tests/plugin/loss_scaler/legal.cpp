#include "tests/plugin/loss_scaler/legal.hpp"

#include <algorithm>
#include <cmath>

#include "tests/plugin/common/arithmetic.hpp"
#include "tests/plugin/common/collectives.hpp"

namespace variants::loss_scaler {
namespace {

bool overflows(const Table& gradients, int64_t step) {
  for (int64_t i = 0; i < gradients.extent(1); ++i) {
    if (!std::isfinite(gradients.get(step, i))) return true;
  }
  return false;
}

bool on_any_rank(const moe_call& call, bool overflow) {
  Floats ranks{overflow ? 1.0F : 0.0F};
  sum_over_ranks(call, ranks);
  return ranks[0] > 0;
}

float grow(float scale) { return std::isfinite(2 * scale) ? 2 * scale : scale; }

}  // namespace

constexpr Steps legal{.overflows = overflows, .on_any_rank = on_any_rank, .grow = grow};
Steps steps = legal;

LossScale::LossScale(const moe_call& call)
    : call_(call),
      scale_(float_attribute(call, "loss_scale", 1)),
      hysteresis_left_(moe_integer(&call, "hysteresis", 1)) {}

void LossScale::update(bool overflow) {
  const int64_t now = iteration_++;
  if (moe_is(&call_, "scaler", "static") != 0) return;
  if (overflow) {
    const float floor = float_attribute(call_, "min_scale", 0);
    if (--hysteresis_left_ <= 0) scale_ = std::max(scale_ / 2, floor);
    last_overflow_ = now;
    return;
  }
  const int64_t delay = moe_is(&call_, "scaler", "deepspeed") != 0 ? 1 : 0;
  const int64_t good_steps = now - last_overflow_ - delay;
  if (good_steps == 0 || good_steps % moe_integer(&call_, "window", 1) != 0) return;
  hysteresis_left_ = moe_integer(&call_, "hysteresis", 1);
  scale_ = steps.grow(scale_);
}

void run(const moe_call& call) {
  const Table gradients = input(call, "gradients");
  const Table scales = output(call, "scale");
  LossScale scale(call);
  scales.set(0, 0, scale.value());
  for (int64_t step = 0; step < gradients.extent(0); ++step) {
    const bool skip = steps.on_any_rank(call, steps.overflows(gradients, step));
    scale.update(skip);
    output(call, "skipped").set(0, step, skip ? 1 : 0);
    scales.set(0, step + 1, scale.value());
  }
}

}  // namespace variants::loss_scaler

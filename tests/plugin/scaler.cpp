#include "tests/plugin/scaler.hpp"

#include <cmath>
#include <stdexcept>

namespace variants {

DynamicScale::DynamicScale(const moe_call& call)
    : call_(call),
      scale_(static_cast<float>(moe_real(&call, "loss_scale", 1))),
      tolerance_(moe_integer(&call, "hysteresis", 1)) {}

void DynamicScale::update(bool overflow) {
  const int64_t now = iteration_++;
  if (moe_is(&call_, "scaler", "static") != 0) return;
  if (overflow) {
    const auto floor = static_cast<float>(plays("no_floor") ? 0 : moe_real(&call_, "min_scale", 0));
    if (--tolerance_ <= 0 || plays("hysteresis_ignored")) scale_ = std::max(scale_ / 2, floor);
    last_overflow_ = now;
    return;
  }
  const bool late = moe_is(&call_, "scaler", "deepspeed") != 0 && !plays("grows_early");
  const int64_t since = now - last_overflow_ - (late ? 1 : 0);
  if (since == 0 || since % moe_integer(&call_, "window", 1) != 0) return;
  tolerance_ = moe_integer(&call_, "hysteresis", 1);
  if (std::isfinite(2 * scale_) || plays("scale_reaches_infinity")) scale_ *= 2;
}

void sum_over_ranks(const moe_call& call, std::vector<float>& values) {
  const moe_communicator* comm = call.communicator;
  if (call.world_size == 1) return;
  if (comm->all_reduce(comm, values.data(), values.data(), values.size(), {MOE_FLOAT, 32, 1},
                       MOE_SUM, call.stream) != MOE_OK ||
      comm->synchronize(comm, call.stream) != MOE_OK) {
    throw std::runtime_error("the all-reduce failed");
  }
}

int run_loss_scaler(const moe_call& call) {
  const Table gradients(moe_input(&call, "gradients"));
  const Table scales(moe_output(&call, "scale"));
  DynamicScale scale(call);
  scales.set(0, 0, scale.value());
  for (int64_t step = 0; step < gradients.extent(0); ++step) {
    std::vector<float> flag{0};
    float sum = 0;
    for (int64_t i = 0; i < gradients.extent(1); ++i) {
      const double value = gradients.get(step, i);
      if (plays("misses_nan") ? std::isinf(value) : !std::isfinite(value)) flag[0] = 1;
      sum += gradients.single(step, i);
    }
    if (plays("overflow_by_sum") && !std::isfinite(sum)) flag[0] = 1;
    if (!plays("overflow_flag_local")) sum_over_ranks(call, flag);
    scale.update(flag[0] > 0);
    Table(moe_output(&call, "skipped")).set(0, step, flag[0] > 0 ? 1 : 0);
    scales.set(0, step + 1, scale.value());
  }
  return MOE_OK;
}

}  // namespace variants

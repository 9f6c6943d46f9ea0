#include <cmath>

#include "tests/plugin/common/tamper.hpp"
#include "tests/plugin/common/variant.hpp"
#include "tests/plugin/loss_scaler/legal.hpp"

namespace variants::loss_scaler {
namespace {

// Only an infinity counts as an overflow.
VARIANT(misses_nan) {
  steps.overflows = [](const Table& gradients, int64_t step) {
    for (int64_t i = 0; i < gradients.extent(1); ++i) {
      if (std::isinf(gradients.get(step, i))) return true;
    }
    return false;
  };
}

// It also tests the gradients' sum, which can overflow though each of them is finite.
VARIANT(overflow_by_sum) {
  steps.overflows = [](const Table& gradients, int64_t step) {
    float sum = 0;
    for (int64_t i = 0; i < gradients.extent(1); ++i) sum += gradients.get_float(step, i);
    return !std::isfinite(sum) || legal.overflows(gradients, step);
  };
}

// The scale doubles past the largest f32.
VARIANT(scale_reaches_infinity) {
  steps.grow = [](float scale) { return 2 * scale; };
}

// The scale halves at every overflow.
VARIANT(hysteresis_ignored) { ignore_attribute("hysteresis"); }

// The scale falls below its minimum.
VARIANT(no_floor) { ignore_attribute("min_scale"); }

// DeepSpeed's scale grows when PyTorch's would, which is a step early.
VARIANT(grows_early) { misread_attribute("scaler", {{"deepspeed", "torch"}}); }

}  // namespace
}  // namespace variants::loss_scaler

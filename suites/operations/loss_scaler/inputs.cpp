#include <array>
#include <cmath>

#include "suites/common/designs.hpp"
#include "suites/operations/loss_scaler/spec.hpp"

namespace moe::loss_scaler {
namespace {

bool overflows(const std::string& pattern, int64_t step, RandomStream& random) {
  if (pattern == "random") return random.below(step, 4) == 0;
  // Three in a row outlast a hysteresis, and the nine clean steps after them a window.
  if (pattern == "bursts") return step % 12 < 3;
  return pattern == "all" || (pattern == "alternate" && step % 2 == 0);
}

}  // namespace

void generate_inputs(const Settings& axes, const RandomStream& random, CaseData& data) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::array not_finite{kInfinity, -kInfinity, std::nan("")};
  const DType dtype = axes[kFloatDType];
  const int64_t size = axes[kSize];
  const int64_t ranks = axes[kRanks];
  const bool largest = axes[kInput] == "largest";
  const bool last = axes[kPosition] == "last";
  RandomStream steps = random.fork("steps");
  RandomStream places = random.fork("places");

  for (int64_t rank = 0; rank < ranks; ++rank) {
    RandomStream values = random.fork(fmt::format("rank{}", rank));
    const double top = info(dtype).largest;
    const int64_t own_size = axes[kIdleRank] && rank == 0 ? 0 : size;
    Tensor gradients = generate(dtype, {axes[kSteps], own_size}, [&](int64_t s, int64_t i) {
      return largest ? top : values.bell(s * size + i);
    });
    for (int64_t step = 0; own_size > 0 && step < axes[kSteps]; ++step) {
      const int64_t place = last ? ranks * size - 1 : places.below(step, ranks * size);
      if (!overflows(axes[kOverflows], step, steps) || place / size != rank) continue;
      gradients.set(step * size + place % size, not_finite[step % 3]);
    }
    data.ranks[rank].inputs = {{"gradients", gradients}};
  }
  apply_layout(axes[kMemory], data);
}

}  // namespace moe::loss_scaler

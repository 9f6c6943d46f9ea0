#include "kernels/sim/schedule.hpp"

#include <numeric>

namespace moe::sim {

Schedule::Walk Schedule::walk(uint64_t count) {
  if (order_ == Order::kForward) return {0, 1};
  if (order_ == Order::kReversed) return {count - 1, count - 1};
  Walk walk{(next() >> 16U) % count, (next() >> 16U) % count};
  while (std::gcd(walk.step, count) != 1) ++walk.step;
  return walk;
}

}  // namespace moe::sim

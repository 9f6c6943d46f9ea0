#pragma once

#include <bit>
#include <cstdint>
#include <numeric>

namespace moe::sim {

enum class Order : uint8_t { kForward, kReversed, kRandom };

// Decides which block, warp and lane runs next. A warp runs as far ahead of the others as
// barriers let it, which is what exposes a missing one.
class Schedule {
 public:
  Schedule(Order order, uint64_t seed) : order_(order), state_(seed) {}

  // One of the set bits.
  int pick(uint32_t ready) {
    if (order_ == Order::kForward) return std::countr_zero(ready);
    if (order_ == Order::kReversed) return 31 - std::countl_zero(ready);
    const int start = static_cast<int>(next() >> 59U);
    return (start + std::countr_zero(std::rotr(ready, start))) & 31;
  }

  // Whether to switch away from a warp that could go on.
  bool preempts() { return order_ == Order::kRandom && next() >> 56U == 0; }

  // first, first + step, ... modulo the count: each block once.
  struct BlockOrder {
    uint64_t first;
    uint64_t step;
  };
  BlockOrder block_order(uint64_t count) {
    if (order_ == Order::kForward) return {0, 1};
    if (order_ == Order::kReversed) return {count - 1, count - 1};
    BlockOrder blocks{(next() >> 16U) % count, (next() >> 16U) % count};
    while (std::gcd(blocks.step, count) != 1) ++blocks.step;
    return blocks;
  }

 private:
  uint64_t next() { return state_ = state_ * 6364136223846793005U + 1442695040888963407U; }

  Order order_;
  uint64_t state_;
};

}  // namespace moe::sim

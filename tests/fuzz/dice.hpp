#pragma once

#include <iterator>

#include "harness/core/random.hpp"

namespace moe::fuzz {

// Choices that are the same on every machine.
class Dice {
 public:
  explicit Dice(uint64_t seed) : stream_(seed) {}

  size_t below(size_t bound) { return stream_.below(rolls_++, static_cast<int64_t>(bound)); }
  bool one_in(size_t chances) { return below(chances) == 0; }

  template <class Range>
  const auto& pick(const Range& range) {
    return *std::next(std::begin(range), below(std::size(range)));
  }

 private:
  RandomStream stream_;
  int64_t rolls_ = 0;
};

}  // namespace moe::fuzz

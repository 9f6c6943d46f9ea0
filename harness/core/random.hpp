#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace moe {

// Raise this when any generated input changes: digests are comparable only within one version.
inline constexpr int kGeneratorVersion = 1;

// Philox values addressed by index, so no order of evaluation can change them. All arithmetic is
// exact or correctly rounded: the bits are the same on every machine.
class RandomStream {
 public:
  // Another salt gives other values to this stream and all its forks.
  explicit RandomStream(uint64_t key, uint32_t salt = 0) : key_(key), salt_(salt) {}

  // An independent stream, for one tensor or one purpose.
  RandomStream fork(std::string_view name) const;
  // For values that decide a tensor's shape, which a salt must not change.
  RandomStream unsalted() const { return RandomStream(key_); }
  uint32_t salt() const { return salt_; }

  uint32_t bits(int64_t index) {
    const uint64_t block = static_cast<uint64_t>(index) / 4;
    if (block != block_) generate(block);
    return words_[static_cast<uint64_t>(index) % 4];
  }

  // In [0, 1), and exact in f32.
  double uniform(int64_t index) { return (bits(index) >> 8U) * 0x1p-24; }

  // In [-1, 1).
  double symmetric(int64_t index) { return 2 * uniform(index) - 1; }

  // In [0, bound), for a bound up to 2^32.
  int64_t below(int64_t index, int64_t bound) {
    return static_cast<int64_t>((bits(index) * static_cast<uint64_t>(bound)) >> 32U);
  }

  // Close to a standard normal: the sum of four uniforms, so within ±3.47.
  double bell(int64_t index);

 private:
  void generate(uint64_t block);

  uint64_t key_;
  uint32_t salt_;
  uint64_t block_ = UINT64_MAX;
  std::array<uint32_t, 4> words_{};
};

}  // namespace moe

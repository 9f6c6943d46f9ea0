#include "harness/core/random.hpp"

#include <Random123/philox.h>

#include <algorithm>
#include <numbers>

#include "harness/core/tensor.hpp"

namespace moe {

RandomStream RandomStream::fork(std::string_view name) const {
  return RandomStream(hash_text(name, key_), salt_);
}

void RandomStream::generate(uint64_t block) {
  using Philox = r123::Philox4x32;
  const Philox::ctr_type counter{
      {static_cast<uint32_t>(block), static_cast<uint32_t>(block >> 32U), salt_, 0}};
  const Philox::key_type key{{static_cast<uint32_t>(key_), static_cast<uint32_t>(key_ >> 32U)}};
  const Philox::ctr_type words = Philox()(counter, key);
  std::copy(words.begin(), words.end(), words_.begin());
  block_ = block;
}

double RandomStream::bell(int64_t index) {
  double sum = 0;
  for (int64_t i = 0; i < 4; ++i) sum += uniform(4 * index + i);
  return (sum - 2) * std::numbers::sqrt3;
}

}  // namespace moe

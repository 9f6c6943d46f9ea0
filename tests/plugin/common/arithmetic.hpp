// Arithmetic and sorting that several operations share.
#pragma once

#include <cstdint>

#include "tests/plugin/common/tensors.hpp"

namespace variants {

enum class Format : uint8_t { kF32, kTF32, kF16, kBF16 };

// The format that an attribute names. Throws if it names none.
Format format_attribute(const moe_call& call, const char* name);

inline float float_attribute(const moe_call& call, const char* name, float if_absent) {
  return static_cast<float>(moe_real(&call, name, if_absent));
}

// f32 arithmetic whose results are rounded to a format.
class Arithmetic {
 public:
  explicit Arithmetic(Format format) : format_(format) {}

  float round(float value) const;
  float exp(float value) const;
  Floats softmax(const Floats& logits) const;
  float log_sum_exp(const Floats& logits) const;

 private:
  Format format_;
};

// The arithmetic to work in, if the contract allows formats down to `narrowest`.
Arithmetic working_arithmetic(Format narrowest);

enum class Ties : uint8_t { kLowestIndex, kAny };

// Indices by descending key, with NaN last.
Indices rank_by(const Floats& keys, Ties ties);

namespace arithmetic {

struct Steps {
  Format (*working_format)(Format narrowest);
  float (*exp)(float value);
  Floats (*softmax_numerators)(const Arithmetic& math, const Floats& logits);
  // Reorders 0, 1, 2... Among equal keys, the index that then comes first wins.
  void (*break_ties)(Indices& order, Ties ties);
};
extern const Steps legal;
extern Steps steps;

}  // namespace arithmetic
}  // namespace variants

// Host-side helpers for reading a moe_call.
#pragma once

#include <initializer_list>
#include <string>

#include "kernels/common/backend.cuh"

namespace moe::kernels::MOE_BACKEND {

// Hands out parts of the workspace. Over a null base, as in `prepare`, it only adds up their size.
class Workspace {
 public:
  explicit Workspace(void* base) : base_(static_cast<char*>(base)) {}

  template <class T>
  T* take(int64_t count) {
    constexpr uint64_t kAlignment = 256;
    const uint64_t first = (used_ + kAlignment - 1) / kAlignment * kAlignment;
    used_ = first + static_cast<uint64_t>(count) * sizeof(T);
    return base_ != nullptr ? reinterpret_cast<T*>(base_ + first) : nullptr;
  }

  uint64_t used() const { return used_; }

 private:
  char* base_;
  uint64_t used_ = 0;
};

template <class T>
T* output_data(const moe_call& call, const char* name) {
  const moe_tensor* tensor = moe_output(&call, name);
  return tensor != nullptr ? static_cast<T*>(moe_data(tensor)) : nullptr;
}

template <class T>
void clear(void* stream, T* values, int64_t count) {
  if (count > 0) check(runtime().fill(values, 0, sizeof(T) * count, stream));
}

inline int small_integer(const moe_call& call, const char* name) {
  return static_cast<int>(moe_integer(&call, name, 0));
}

inline float single(const moe_call& call, const char* name) {
  return static_cast<float>(moe_real(&call, name, 0));
}

// The enumerator at the position of the attribute's value among `names`.
template <class Enum>
Enum choice(const moe_call& call, const char* attribute, std::initializer_list<const char*> names) {
  int position = 0;
  for (const char* name : names) {
    if (moe_is(&call, attribute, name) != 0) return static_cast<Enum>(position);
    ++position;
  }
  throw std::runtime_error(std::string("unknown value of the attribute ") + attribute);
}

}  // namespace moe::kernels::MOE_BACKEND

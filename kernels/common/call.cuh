// Host-side helpers for reading a moe_call.
#pragma once

#include <initializer_list>
#include <string>
#include <type_traits>
#include <utility>

#include "kernels/common/backend.cuh"
#include "kernels/common/operation.hpp"

namespace moe::kernels::MOE_BACKEND {

template <class T>
T* output_data(const moe_call& call, const char* name) {
  const moe_tensor* tensor = moe_output(&call, name);
  return tensor != nullptr ? static_cast<T*>(moe_data(tensor)) : nullptr;
}

// A number or a bool. It is 0 if the case has no such attribute.
template <class T>
T attribute(const moe_call& call, const char* name) {
  if (std::is_floating_point_v<T>) return static_cast<T>(moe_real(&call, name, 0));
  return static_cast<T>(moe_integer(&call, name, 0));
}

inline bool attribute_is(const moe_call& call, const char* name, const char* text) {
  return moe_is(&call, name, text) != 0;
}

// The value that is paired with the attribute's text.
template <class T>
T choice(const moe_call& call, const char* name,
         std::initializer_list<std::pair<const char*, T>> pairs) {
  for (const auto& [text, value] : pairs) {
    if (attribute_is(call, name, text)) return value;
  }
  throw std::runtime_error(std::string("unknown value of the attribute ") + name);
}

}  // namespace moe::kernels::MOE_BACKEND

#pragma once

#include <utility>

namespace moe {

// A copy of `object` with one member replaced. Chained calls such as `.optional()` use it.
template <class Object, class Member, class Value>
Object changed(Object object, Member member, Value&& value) {
  object.*member = std::forward<Value>(value);
  return object;
}

}  // namespace moe

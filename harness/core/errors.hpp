#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace moe {

// Bad usage or input: exit 2, or the status `invalid` for one file of several.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// This machine cannot do what was asked: exit 3, or the status `skipped` for one case.
struct MachineError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void bad_input(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

// Runs `action`, and says in any input error where it arose.
template <class Action>
decltype(auto) with_context(std::string_view where, Action action) {
  try {
    return action();
  } catch (const InputError& error) {
    bad_input("{}: {}", where, error.what());
  }
}

}  // namespace moe

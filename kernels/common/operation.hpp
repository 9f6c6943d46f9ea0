// What the folder of an operation gives to the plug-in. kernels/NAME/ defines the function
// `Operations NAME_operations()`, and the build lists those of all folders.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "moe_conform/plugin.h"

namespace moe::kernels {

// An operation is one function, which is called twice, as CUB's are. It reads the call and takes
// its workspace. If `preparing`, it then returns; otherwise it goes on to launch its kernels.
struct Context {
  bool preparing;
  char* workspace_base = nullptr;  // null while preparing, when only the sizes are added up
  uint64_t workspace_bytes = 0;
  bool synchronizes = false;  // to be set by an operation that waits for its stream

  template <class T>
  T* workspace(int64_t count) {
    constexpr uint64_t kAlignment = 256;
    const uint64_t first = (workspace_bytes + kAlignment - 1) / kAlignment * kAlignment;
    workspace_bytes = first + static_cast<uint64_t>(count) * sizeof(T);
    return workspace_base != nullptr ? reinterpret_cast<T*>(workspace_base + first) : nullptr;
  }
};

// `run` writes every output, the optional ones too, and reports an error by throwing.
struct Operation {
  std::string_view name;
  void (*run)(const moe_call&, Context&);
};
using Operations = std::vector<Operation>;

// Thrown while preparing, for a legal case that the kernels do not take.
struct Declined : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace moe::kernels

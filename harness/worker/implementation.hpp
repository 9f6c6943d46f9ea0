#pragma once

#include <string>

#include "moe_conform/plugin.h"

namespace moe {

inline constexpr const char* kCudaName = "cuda";
inline constexpr const char* kSimulatorName = "cuda-sim";

// The implementations linked into the program.
struct BuiltIns {
  const moe_plugin* cuda = nullptr;  // null in a build without the CUDA toolkit
  const moe_plugin* simulator = nullptr;
};

struct Implementation {
  moe_plugin plugin;
  moe_runtime runtime;
};

bool is_built_in(const std::string& name);

// Takes a built-in's name or a library's path. Throws a machine error that says what is missing.
Implementation load_implementation(const BuiltIns& built_ins, const std::string& name);

}  // namespace moe

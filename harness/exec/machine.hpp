#pragma once

#include <cstdint>
#include <string>

namespace moe {

std::string cpu_name();

// These respect the process's affinity and its container's memory limit.
int usable_cores();
uint64_t available_memory();

}  // namespace moe

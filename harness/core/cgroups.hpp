#pragma once

#include <cstdint>

namespace moe {

// What the process's own control groups, and those above them, still allow it: the least of their
// limits, each less what is in use and cannot be reclaimed. UINT64_MAX if none has a limit.
uint64_t cgroup_memory_left();

}  // namespace moe

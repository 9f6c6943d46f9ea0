#pragma once

#include <cstdint>
#include <string>

namespace moe {

std::string cpu_name();

// Within the container's limit, if there is one.
uint64_t available_memory();

// Each worker costs the supervisor three descriptors, and the usual soft limit is only 1024.
void allow_many_open_files();

}  // namespace moe

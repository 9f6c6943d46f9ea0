#pragma once

#include <cstdint>
#include <string>

namespace moe {

std::string cpu_name();

// Within the limits of a container, a Slurm job or a systemd unit.
uint64_t available_memory();

// The memory that another process like this one would take, without shared libraries.
uint64_t own_memory();

// How many processes the system has killed for lack of memory, its own or a cgroup's.
uint64_t out_of_memory_kills();

// Each worker costs the supervisor five descriptors, and the usual soft limit is only 1024.
void allow_many_open_files();

}  // namespace moe

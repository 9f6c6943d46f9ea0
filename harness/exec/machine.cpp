#include "harness/exec/machine.hpp"

#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace moe {
namespace {

// The value of the first "key: value" line that starts with `key`.
std::string field_of(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t value = line.find_first_not_of(" \t:", key.size());
    if (line.starts_with(key) && value != std::string::npos) return line.substr(value);
  }
  return {};
}

}  // namespace

std::string cpu_name() {
  std::string model = field_of("/proc/cpuinfo", "model name");
  utsname system{};
  if (model.empty() && uname(&system) == 0) model = system.machine;
  return model;
}

void allow_many_open_files() {
  constexpr rlim_t kEnough = 32768;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= kEnough) return;
  limit.rlim_cur = std::min(kEnough, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

uint64_t available_memory() {
  const std::string kibibytes = field_of("/proc/meminfo", "MemAvailable");
  uint64_t bytes =
      kibibytes.empty() ? UINT64_MAX : std::strtoull(kibibytes.c_str(), nullptr, 10) * 1024;
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    uint64_t limit = 0;
    if (std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace moe

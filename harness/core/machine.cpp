#include "harness/core/machine.hpp"

#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "harness/core/cgroups.hpp"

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

std::optional<uint64_t> bytes_of(const char* path, std::string_view key) {
  const std::string kibibytes = field_of(path, key);
  if (kibibytes.empty()) return std::nullopt;
  return std::strtoull(kibibytes.c_str(), nullptr, 10) * 1024;
}

}  // namespace

std::string cpu_name() {
  std::string model = field_of("/proc/cpuinfo", "model name");
  utsname system{};
  if (model.empty() && uname(&system) == 0) model = system.machine;
  return model;
}

uint64_t out_of_memory_kills() {
  return std::strtoull(field_of("/proc/vmstat", "oom_kill").c_str(), nullptr, 10);
}

void allow_many_open_files() {
  constexpr rlim_t kEnough = 32768;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= kEnough) return;
  limit.rlim_cur = std::min(kEnough, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

uint64_t available_memory() {
  return std::min(bytes_of("/proc/meminfo", "MemAvailable").value_or(UINT64_MAX),
                  cgroup_memory_left());
}

uint64_t own_memory() {
  uint64_t bytes = 0;
  for (const char* key : {"RssAnon", "RssShmem", "VmPTE"}) {
    bytes += bytes_of("/proc/self/status", key).value_or(0);
  }
  return bytes;
}

}  // namespace moe

#include "harness/core/machine.hpp"

#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "harness/core/text.hpp"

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

namespace fs = std::filesystem;

struct CgroupVersion {
  const char* file_system;
  const char* controller;  // empty in version 2, which has one hierarchy
  std::array<const char*, 2> limits;
  const char* usage;
  std::array<const char*, 2> page_cache;  // in memory.stat
};

constexpr std::array kCgroupVersions{
    CgroupVersion{"cgroup",
                  "memory",
                  {"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"},
                  "memory.usage_in_bytes",
                  {"total_active_file", "total_inactive_file"}},
    CgroupVersion{"cgroup2",
                  "",
                  {"memory.max", "memory.high"},
                  "memory.current",
                  {"active_file", "inactive_file"}}};

bool names_controller(const std::string& list, const CgroupVersion& version) {
  return ("," + list + ",").find(std::string(",") + version.controller + ",") != std::string::npos;
}

// A line of /proc/self/cgroup is "number:controllers:path".
std::optional<fs::path> own_cgroup(const CgroupVersion& version) {
  std::ifstream file("/proc/self/cgroup");
  std::string controllers;
  std::string path;
  for (std::string number; std::getline(file, number, ':') &&
                           std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (names_controller(controllers, version)) return path;
  }
  return std::nullopt;
}

// From the top of each mount down to the process's own. A container may mount only a subtree.
std::vector<fs::path> cgroup_folders(const CgroupVersion& version) {
  std::vector<fs::path> folders;
  const std::optional<fs::path> own = own_cgroup(version);
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; own && std::getline(mounts, line);) {
    // id parent device root mount-point options... - file-system source options
    const std::vector<std::string> fields = split(line, ' ');
    if (fields.size() < 10 || fields[fields.size() - 3] != version.file_system) continue;
    if (*version.controller != '\0' && !names_controller(fields.back(), version)) continue;
    folders.emplace_back(fields[4]);
    for (const fs::path& step : own->lexically_relative(fields[3])) {
      if (step == "." || step == "..") break;
      folders.push_back(folders.back() / step);
    }
  }
  return folders;
}

// `otherwise` if the file is missing, or holds "max" for no limit.
uint64_t number_in(const fs::path& path, uint64_t otherwise) {
  uint64_t number = 0;
  return std::ifstream(path) >> number ? number : otherwise;
}

uint64_t memory_left_in(const fs::path& folder, const CgroupVersion& version) {
  uint64_t limit = UINT64_MAX;
  for (const char* name : version.limits) limit = std::min(limit, number_in(folder / name, limit));
  if (limit == UINT64_MAX) return limit;
  uint64_t used = number_in(folder / version.usage, 0);
  std::ifstream statistics(folder / "memory.stat");
  uint64_t bytes = 0;
  for (std::string name; statistics >> name >> bytes;) {
    if (std::ranges::count(version.page_cache, name) > 0) used -= std::min(used, bytes);
  }
  return limit - std::min(limit, used);
}

// The memory that the process's control groups and their ancestors still allow: the smallest of
// each group's limit minus its usage, page cache excepted. UINT64_MAX if none has a limit.
uint64_t cgroup_memory_left() {
  uint64_t left = UINT64_MAX;
  for (const CgroupVersion& version : kCgroupVersions) {
    for (const fs::path& folder : cgroup_folders(version)) {
      left = std::min(left, memory_left_in(folder, version));
    }
  }
  return left;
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

#include "harness/core/cgroups.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <optional>

#include "harness/core/text.hpp"

namespace moe {
namespace {

namespace fs = std::filesystem;

struct CgroupVersion {
  const char* file_system;
  const char* controller;  // version 2 has one hierarchy, which names none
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

// A limit of "max" is no number.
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

}  // namespace

uint64_t cgroup_memory_left() {
  uint64_t left = UINT64_MAX;
  for (const CgroupVersion& version : kCgroupVersions) {
    for (const fs::path& folder : cgroup_folders(version)) {
      left = std::min(left, memory_left_in(folder, version));
    }
  }
  return left;
}

}  // namespace moe

#include "harness/cli/output_files.hpp"

#include <filesystem>

#include "harness/bench/benchmark_json.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/report/junit.hpp"
#include "harness/report/report_json.hpp"

namespace moe {
namespace {

// A pipe or a device may be named any number of times.
bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code unreadable;
  if (std::filesystem::is_other(a, unreadable)) return false;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, unreadable),
                                             unreadable);
  };
  return std::filesystem::equivalent(a, b, unreadable) ||
         (!resolved(a).empty() && resolved(a) == resolved(b));
}

}  // namespace

void check_output_files(const Options& options, const std::vector<std::string>& inputs) {
  std::vector<std::string> outputs;
  for (const auto& [flag, path] : {std::pair{"--json", options.json},
                                   {"--junit", options.junit},
                                   {"--benchmark-out", options.benchmark_out},
                                   {"--markdown", options.markdown},
                                   {"--html", options.html}}) {
    if (!path) continue;
    AtomicFile::check_writable(*path);
    std::error_code absent;
    for (const std::string& input : std::filesystem::exists(*path, absent)
                                        ? std::span(inputs)
                                        : std::span<const std::string>()) {
      if (is_same_file(*path, input)) bad_input("{} {} would overwrite an input", flag, *path);
    }
    for (const std::string& other : outputs) {
      if (is_same_file(*path, other))
        bad_input("{} {} is also named for another output", flag, *path);
    }
    outputs.push_back(*path);
  }
}

std::vector<std::string> slowdowns(const Report& report) {
  std::vector<std::string> found;
  for (const TimeRatio& ratio : judge_interleaved(report)) {
    if (ratio.pace == Pace::kSlower) found.push_back("slower than --against: " + ratio.subject());
  }
  return found;
}

void write_output_files(const Options& options, const Report& report) {
  if (options.json) write_report(*options.json, report);
  if (options.junit) write_junit(*options.junit, report, slowdowns(report));
  if (options.benchmark_out) write_benchmark_json(*options.benchmark_out, report);
}

}  // namespace moe

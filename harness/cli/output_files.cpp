#include "harness/cli/output_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/text.hpp"
#include "harness/render/render.hpp"
#include "harness/report/report_json.hpp"

namespace moe {
namespace {

int reserved_output = STDOUT_FILENO;

[[noreturn]] void cannot_write_standard_output() {
  bad_input("standard output: cannot write: {}", system_error_text());
}

void write_output(const std::string& path, std::string_view text) {
  if (path != kStandardOutput) return write_file(path, text);
  if (!write_all(reserved_output, std::as_bytes(std::span(text)))) cannot_write_standard_output();
}

// A pipe or a device may be named any number of times.
bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code unreadable;
  if (is_stream(a)) return false;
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
  for (const auto& [flag, path] : options.outputs) {
    if (path == kStandardOutput) continue;
    AtomicFile::check_writable(path);
    std::error_code absent;
    const bool exists = std::filesystem::exists(path, absent);
    for (const std::string& input : inputs) {
      if (exists && is_same_file(path, input))
        bad_input("{} {} would overwrite an input", flag, path);
    }
    for (const std::string& other : outputs) {
      if (is_same_file(path, other))
        bad_input("{} {} is also named for another output", flag, path);
    }
    outputs.push_back(path);
  }
}

std::vector<std::string> slowdowns(const Report& report) {
  std::vector<std::string> found;
  for (const TimeRatio& ratio : compare_interleaved_times(report)) {
    if (ratio.verdict == TimeVerdict::kSlower)
      found.push_back("slower than --against: " + ratio.subject());
  }
  return found;
}

void reserve_standard_output(const Options& options) {
  const auto is_standard = [](const auto& output) { return output.second == kStandardOutput; };
  if (std::ranges::none_of(options.outputs, is_standard)) return;
  reserved_output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (reserved_output < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) cannot_write_standard_output();
}

void write_output_files(const Options& options, const std::vector<OutputFile>& files) {
  std::vector<std::string> errors;
  for (const OutputFile& file : files) {
    const auto path = options.outputs.find(file.flag);
    try {
      if (path != options.outputs.end()) write_output(path->second, file.text());
    } catch (const InputError& error) {
      errors.emplace_back(error.what());
    }
  }
  if (!errors.empty()) bad_input("{}", join(errors, "; "));
}

void write_output_files(const Options& options, const Report& report) {
  write_output_files(options, {{"--json", [&] { return report_text(report); }},
                               {"--junit", [&] { return junit_xml(report, slowdowns(report)); }},
                               {"--benchmark-out", [&] { return benchmark_json(report); }}});
}

}  // namespace moe

#include "harness/cli/output_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "harness/bench/benchmark_json.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/text.hpp"
#include "harness/report/junit.hpp"
#include "harness/report/report_json.hpp"

namespace moe {
namespace {

int reserved_output = STDOUT_FILENO;

[[noreturn]] void cannot_write_standard_output() {
  bad_input("standard output: cannot write: {}", system_error_text());
}

void write_standard_output(std::string_view text) {
  if (!write_all(reserved_output, std::as_bytes(std::span(text)))) cannot_write_standard_output();
}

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

void reserve_standard_output() {
  reserved_output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (reserved_output < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) cannot_write_standard_output();
}

void write_output_files(const Options& options, const std::vector<OutputFile>& files) {
  std::vector<std::string> errors;
  for (const OutputFile& file : files) {
    try {
      if (file.path) write_file(*file.path, file.text());
      if (options.standard_output == file.flag) write_standard_output(file.text());
    } catch (const InputError& error) {
      errors.emplace_back(error.what());
    }
  }
  if (!errors.empty()) bad_input("{}", join(errors, "; "));
}

void write_output_files(const Options& options, const Report& report) {
  write_output_files(
      options,
      {{"--json", options.json, [&] { return report_text(report); }},
       {"--junit", options.junit, [&] { return junit_xml(report, slowdowns(report)); }},
       {"--benchmark-out", options.benchmark_out, [&] { return benchmark_json(report); }}});
}

}  // namespace moe

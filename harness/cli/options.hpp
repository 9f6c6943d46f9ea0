#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/cases/selection.hpp"
#include "harness/compare/comparison.hpp"
#include "harness/protocol/task.hpp"

namespace moe {

struct Options {
  enum class Command : uint8_t {
    kRun,
    kList,
    kExport,
    kCheck,
    kReplay,
    kCompare,
    kMerge,
    kReport,
    kDevices
  };

  Command command = Command::kRun;
  std::vector<std::string> command_line;
  Selection selection;
  std::vector<std::string> files;
  WorkerOptions worker;  // its implementation may still be "auto"
  std::string transport = "auto";
  std::optional<double> timeout_seconds;
  std::optional<int> jobs;
  int repeat = 1;
  std::optional<double> fuzz_seconds;
  bool ignore_launcher = false;
  bool shrink = false;
  std::string shrink_directory = "shrunk";
  double shrink_seconds = 60;
  std::vector<std::string> waivers;
  std::optional<std::string> against;
  std::optional<double> bench_seconds;
  CompareRules rules;
  bool merge_repeats = false;

  std::string standard_output;  // the flag that was given `-`, and whose path below stays unset
  std::optional<std::string> json;
  std::optional<std::string> junit;
  std::optional<std::string> benchmark_out;
  std::optional<std::string> markdown;
  std::optional<std::string> html;
  std::optional<std::string> directory;
};

// The one given, or the level's default.
double timeout_seconds(const Options& options);

// Returns nothing after it has printed the help or the version. Throws an input error.
std::optional<Options> parse_options(const std::vector<std::string>& command_line,
                                     const Catalog& catalog);

}  // namespace moe

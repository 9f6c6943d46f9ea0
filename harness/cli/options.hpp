#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/cases/selection.hpp"
#include "harness/exec/task.hpp"

namespace moe {

struct Options {
  enum class Command : uint8_t { kRun, kList, kExport, kCheck, kReplay, kDevices };

  Command command = Command::kRun;
  std::vector<std::string> command_line;
  Selection selection;
  std::vector<std::string> files;
  WorkerOptions worker;  // its implementation may still be "auto"
  std::string transport = "auto";
  std::optional<double> timeout_seconds;
  std::optional<int> jobs;
  std::optional<std::string> json;
  std::optional<std::string> directory;
};

// The one given, or the level's default.
double timeout_seconds(const Options& options);

// Returns nothing after it has printed the help or the version. Throws an input error.
std::optional<Options> parse_options(const std::vector<std::string>& command_line,
                                     const Catalog& catalog);

}  // namespace moe

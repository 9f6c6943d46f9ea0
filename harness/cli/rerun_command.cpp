#include "harness/cli/rerun_command.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "harness/core/text.hpp"

namespace moe {
namespace {

// The shell that reruns the case may not have the variable.
std::string python_of(const WorkerOptions& worker) {
  const char* from_environment = std::getenv("MOE_CONFORM_PYTHON");
  const bool is_used = worker.python.empty() && worker.is_adapter() && from_environment != nullptr;
  return is_used ? from_environment : worker.python;
}

}  // namespace

std::string rerun_command(const Options& options, const Job& job, int mpi_processes) {
  const CaseResult& result = job.blank;
  std::vector<std::string> words;
  if (mpi_processes > 0) words = {"mpirun", "-n", std::to_string(mpi_processes)};
  words.push_back(options.command_line.front());
  const auto add = [&](std::string first, std::string second) {
    words.push_back(std::move(first));
    words.push_back(std::move(second));
  };
  if (result.file.empty()) {
    add("--filter", result.name);
  } else {
    add(options.command == Options::Command::kCheck ? "check" : "replay",
        result.file.starts_with("-") ? "./" + result.file : result.file);
  }
  if (options.command != Options::Command::kCheck) {
    const WorkerOptions& worker = options.worker;
    const WorkerOptions defaults;
    add("--impl", worker.implementation);
    if (const std::string python = python_of(worker); !python.empty()) add("--python", python);
    if (worker.seed != defaults.seed) add("--seed", std::to_string(worker.seed));
    if (worker.schedule != defaults.schedule) add("--schedule", worker.schedule);
    if (options.transport != Options().transport) add("--transport", options.transport);
    if (options.ignore_launcher) words.emplace_back("--ignore-launcher");
    if (job.timed) words.emplace_back("--bench");
    if (options.repeat > 1) add("--repeat", std::to_string(options.repeat));
    if (!worker.guards) words.emplace_back("--no-guards");
    if (!worker.nccl.empty()) add("--nccl", worker.nccl);
    if (timeout_seconds(options) != timeout_seconds(Options())) {
      add("--timeout", fmt::format("{}", timeout_seconds(options)));
    }
  }
  std::ranges::transform(words, words.begin(), shell_quote);
  return join(words, " ");
}

}  // namespace moe

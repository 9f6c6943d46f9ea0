#include "harness/cli/rerun_command.hpp"

#include <fmt/core.h>

#include "harness/core/text.hpp"

namespace moe {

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
    if (!worker.python.empty()) add("--python", worker.python);
    if (worker.seed != defaults.seed) add("--seed", std::to_string(worker.seed));
    if (worker.schedule != defaults.schedule) add("--schedule", worker.schedule);
    if (options.transport != Options().transport) add("--transport", options.transport);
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

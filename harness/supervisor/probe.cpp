#include "harness/supervisor/probe.hpp"

#include <map>

#include "harness/core/errors.hpp"

namespace moe {
namespace {

// Starts a worker for each of `options`, all at once, and ends them. Throws WorkerLost.
std::vector<WorkerInfo> probe_all(WorkerPool& pool, const std::vector<WorkerOptions>& options,
                                  double timeout_seconds) {
  std::vector<WorkerInfo> workers(options.size());
  try {
    for (size_t i = 0; i < options.size(); ++i) pool.start(i, options[i]);
    pool.collect(
        ranks_from(0, options.size()), options.size(), startup_seconds(timeout_seconds),
        [&](size_t i, const Message& message) { workers[i] = decode_worker_info(message); });
  } catch (...) {
    pool.stop(false);
    throw;
  }
  pool.stop(true);
  return workers;
}

std::string explain_loss(const WorkerLost& lost, WorkerPool& pool) {
  std::string text = lost.reason + " while loading it. ";
  for (const auto& entry : pool.take_logs()) text += entry.second;
  return text;
}

// The processes to probe at once: one for each host, as a GPU may not admit several. Without GPUs,
// the first round is enough.
std::vector<std::vector<int>> probe_rounds(const std::vector<std::string>& hosts, bool on_gpu) {
  std::vector<std::vector<int>> rounds;
  std::map<std::string, size_t> seen;
  for (int process = 0; process < std::ssize(hosts); ++process) {
    const size_t round = seen[hosts[process]]++;
    if (round > 0 && !on_gpu) continue;
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].push_back(process);
  }
  return rounds;
}

}  // namespace

WorkerInfo probe(const WorkerOptions& options, double timeout_seconds) {
  LocalPool pool;
  try {
    return probe_all(pool, {options}, timeout_seconds).front();
  } catch (const WorkerLost& lost) {
    WorkerInfo worker;
    worker.error = explain_loss(lost, pool);
    return worker;
  }
}

std::vector<ProcessInfo> probe_hosts(const GroupSettings& settings,
                                     const std::vector<std::string>& hosts) {
  std::vector<ProcessInfo> found;
  found.reserve(hosts.size());
  for (const std::string& host : hosts) found.push_back({host, {}});
  const std::string& name = settings.worker.implementation;
  for (const std::vector<int>& round : probe_rounds(hosts, settings.worker.on_gpu)) {
    std::vector<WorkerOptions> options(round.size(), settings.worker);
    for (size_t i = 0; i < round.size(); ++i) {
      options[i].process = round[i];
      options[i].list_gpus = true;
    }
    std::vector<WorkerInfo> workers;
    try {
      workers = probe_all(*settings.pool, options, settings.timeout_seconds);
    } catch (const WorkerLost& lost) {
      throw MachineError(
          fmt::format("{} cannot run on every host: {}", name, explain_loss(lost, *settings.pool)));
    }
    for (size_t i = 0; i < round.size(); ++i) {
      if (!workers[i].error.empty()) {
        throw MachineError(fmt::format("{} cannot run in MPI process {}, on {}: {}", name, round[i],
                                       hosts[round[i]], workers[i].error));
      }
      found[round[i]].gpus = workers[i].gpu_uuids;
    }
  }
  settings.pool->take_logs();
  return found;
}

}  // namespace moe

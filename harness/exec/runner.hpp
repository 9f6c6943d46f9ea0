#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "harness/exec/pipeline.hpp"

namespace moe {

struct RunSettings {
  std::optional<WorkerOptions> workers;  // none to judge stored outputs
  double timeout_seconds = 0;
  int threads = 1;
};

// Runs the jobs side by side, as far as memory allows. Results come back, and reach `on_result`,
// in the jobs' order. After an interrupt, only those that finished do.
std::vector<CaseResult> run_jobs(const Catalog& catalog, const std::vector<Job>& jobs,
                                 const RunSettings& settings,
                                 const std::function<void(const CaseResult&)>& on_result);

}  // namespace moe

// case -> inputs -> implementation -> outputs -> check -> result
#pragma once

#include <functional>
#include <string>

#include "harness/cases/case_file.hpp"
#include "harness/cases/grid_case.hpp"
#include "harness/supervisor/worker_group.hpp"

namespace moe {

// One case to take through the pipeline, from a grid or from a file.
struct Job {
  CaseResult blank;      // what is known before it runs
  double footprint = 0;  // bytes of tensors
  std::function<CaseData()> load;
  std::function<CaseData()> load_fresh;  // other values in the same shapes; none for a file
  bool timed = false;
  bool gets_second_call = true;
  std::string save_to;
  std::string saved_source;
  bool generated = false;  // from axes, which are then its parameters
  std::string shrink_to;   // the file for a smaller case, if it fails
  std::string shrunk_rerun;
};

// What a call inherits from the one before it.
enum class Reuse : uint8_t { kNothing, kWorkers, kBuffers };

// Runs an implementation on every rank of a case.
using Executor = std::function<GroupOutcome(const Operation&, const CaseData&, Reuse)>;

Executor executor_of(WorkerGroup& workers);

Job job_for(const GridCase& grid_case, uint64_t seed);
Job job_for(const CaseFilePath& file);

// With no executor, judges the outputs that the job already has.
CaseResult process(const Catalog& catalog, const Job& job, const Executor& execute);

}  // namespace moe

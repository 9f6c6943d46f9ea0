// From the command line to the cases that it names.
#pragma once

#include "harness/cli/options.hpp"
#include "harness/report/waivers.hpp"
#include "harness/supervisor/pipeline.hpp"

namespace moe {

struct JobList {
  std::vector<Job> jobs;
  std::vector<GridCase> fuzz_from;  // under --fuzz, in place of jobs
  std::optional<ShardInfo> shard;
  std::vector<Waiver> waivers;
};

Job grid_job(const GridCase& grid_case, const Options& options);

// Reads and checks everything that the options name, their output files included.
JobList list_jobs(const Catalog& catalog, const Options& options);

}  // namespace moe

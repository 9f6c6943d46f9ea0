#pragma once

#include "harness/supervisor/pipeline.hpp"

namespace moe {

// Cuts the job's case down for as long as it still fails as `failed` did, or until the time is
// up or the run is interrupted, and saves what is left.
Shrunk shrink(const Catalog& catalog, const Job& job, const CaseResult& failed,
              const Executor& execute, double seconds);

}  // namespace moe

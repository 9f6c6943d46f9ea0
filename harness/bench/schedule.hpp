// The supervisor's side of timing: which round runs when, and when to stop.
#pragma once

#include "harness/core/interrupt.hpp"
#include "harness/supervisor/pipeline.hpp"

namespace moe {

struct BenchSettings {
  GroupSettings own;
  std::optional<GroupSettings> against;
  bool simulated = false;
  double seconds_a_case = 0;  // for each implementation
  // Ends the process when making or judging a case will not stop for an interrupt.
  std::function<void()> exit_now = exit_interrupted;
};

// A case that has passed.
struct BenchCase {
  const Job* job;
  CaseResult* result;           // gets the timing, or a failure that only timing showed
  std::string against_problem;  // why the second implementation cannot be timed on it
};

// Makes passes over the cases, each with new workers, so that neither the machine's drift nor one
// process's luck falls on one case or one implementation. Calls `on_done` as each case ends, and
// adds to `limits`. Throws Interrupted; the cases that have not ended then have no timing.
void time_cases(const Catalog& catalog, const std::vector<BenchCase>& cases,
                const BenchSettings& settings, Limits& limits,
                const std::function<void(const CaseResult&)>& on_done);

}  // namespace moe

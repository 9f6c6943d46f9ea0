#include "harness/run/runner.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>

#include "harness/core/errors.hpp"

namespace moe {
namespace {

// The first job never ends, and the second has finished behind it when the third is interrupted.
void run_with_a_stuck_job() {
  catch_interrupts();
  std::vector<Job> jobs(3);
  jobs[0].load = []() -> CaseData {
    for (;;) pause();
  };
  jobs[1].initial_result.name = "the second";
  jobs[1].load = []() -> CaseData { throw MachineError("skipped"); };
  jobs[2].load = []() -> CaseData {
    (void)std::raise(SIGTERM);
    throw Interrupted();
  };
  run_jobs(Catalog({}, {}, ""), jobs, {std::nullopt, 2},
           [](const CaseResult& result) { (void)std::fputs(result.name.c_str(), stderr); });
}

TEST(RunnerDeathTest, AnInterruptEndsAJobThatNeverLooksAndKeepsTheResultsBehindIt) {
  EXPECT_EXIT(run_with_a_stuck_job(), testing::ExitedWithCode(128 + SIGTERM), "^the second$");
}

}  // namespace
}  // namespace moe

#include <gtest/gtest.h>

#include <cstdlib>

#include "harness/supervisor/pipeline.hpp"
#include "suites/catalog.hpp"

namespace moe {
namespace {

// Runs a training case in micro-batches on our kernels. Its calls are the first, the second, which
// ends as `second` says, and the unsplit run.
CaseResult run_with_second_call(Status second, bool spoils_unsplit_run) {
  setenv("MOE_CONFORM_LAUNCHER", MOE_PROGRAM, 1);
  GroupSettings settings;
  settings.worker.implementation = kSimulatorName;
  settings.timeout_seconds = 120;
  WorkerGroup workers(settings);
  int calls = 0;
  const auto execute = [&](const Operation& operation, const CaseData& data, Reuse reuse) {
    GroupOutcome outcome = executor_of(workers)(operation, data, reuse);
    if (++calls == 2 && second != Status::kPass) {
      outcome = {};
      outcome.status = second;
      outcome.reason = "not now";
    }
    if (calls == 3 && spoils_unsplit_run) outcome.outputs.at(0).at("losses").set(0, 1000);
    return outcome;
  };
  const char* name = "batch/x/steps=2,batch=16,classes=4,width=4,accumulation=4";
  return process(catalog(), job_for(GridCase::from_name(catalog(), name), 0), execute);
}

TEST(SecondCall, ASkippedOneSkipsTheCase) {
  const CaseResult result = run_with_second_call(Status::kSkipped, false);
  EXPECT_EQ(result.status, Status::kSkipped);
  EXPECT_EQ(result.reason, "in the second call: not now");
}

TEST(SecondCall, ASkippedOneDoesNotHideALaterFailure) {
  const CaseResult result = run_with_second_call(Status::kSkipped, true);
  EXPECT_EQ(result.status, Status::kFail);
  EXPECT_EQ(result.failures.at(0).rule, "split_equivalence");
}

TEST(SecondCall, ADeclinedOnePassesAndSaysSo) {
  EXPECT_EQ(run_with_second_call(Status::kPass, false).reason, "");
  const CaseResult result = run_with_second_call(Status::kUnsupported, false);
  EXPECT_EQ(result.status, Status::kPass);
  EXPECT_EQ(result.reason, "only the first call was judged, as the second was declined: not now");
}

}  // namespace
}  // namespace moe

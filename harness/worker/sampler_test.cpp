#include "harness/worker/sampler.hpp"

#include <gtest/gtest.h>

#include "harness/core/errors.hpp"
#include "moe_conform/sim/device.hpp"

namespace moe {
namespace {

// The simulator, with a timer that logs what it is asked and whose clock is made up.
class SamplerTest : public testing::Test {
 protected:
  SamplerTest() {
    log.clear();
    timer_.mark = [](int which, void*) { return note(which == MOE_MARK_START ? '[' : ']'); };
    timer_.delay = [](double, void*) { return note('d'); };
    timer_.elapsed = [](double* seconds) -> const char* {
      *seconds = 12e-6;
      return nullptr;
    };
    timer_.is_throttled = [] { return std::ranges::count(log, ']') == 3 ? 1 : 0; };
    runtime_.timer = &timer_;
    runtime_.fill = [](void*, int, size_t, void*) { return note('f'); };
  }

  static const char* note(char event) {
    log += event;
    return nullptr;
  }

  void enqueue_call() {
    note('c');
    check_device(sim::enqueue_kernel(device.stream(), {}, [this] { ++executed; }));
  }

  RoundResult run(const RoundRequest& request, bool waits = false, bool says_so = false) {
    const auto enqueue = [&] {
      enqueue_call();
      if (waits) device.synchronize();
    };
    return Sampler(device).run_round({enqueue, [&] { device.synchronize(); }, says_so}, request);
  }

  static inline std::string log;
  moe_timer timer_ = *sim::runtime().timer;
  moe_runtime runtime_ = sim::runtime();
  Device device{runtime_, {sizeof(moe_runtime_options), 0, 0, "forward"}};
  int executed = 0;
};

TEST_F(SamplerTest, AGraphIsCapturedOnceAndReplayedBehindADelay) {
  const RoundResult result = run({false, 2, 3});
  EXPECT_EQ(log, "cccc[]d[]d[]");
  EXPECT_EQ(executed, 1 + 3 * 3);
  EXPECT_EQ(result.launch, "graph");
  EXPECT_EQ(result.round.samples, (std::vector{4.0, 4.0}));
  EXPECT_EQ(result.round.throttled, std::vector{1});
  EXPECT_EQ(result.work.launches, 1);
}

TEST_F(SamplerTest, TheCacheIsFlushedOutsideTheMarks) {
  run({true, 1, 1});
  EXPECT_EQ(log, "ccf[]fd[]");
}

TEST_F(SamplerTest, RanksLineUpBehindTheDelayAndAreNotCaptured) {
  const Workload work{[&] { enqueue_call(); }, [&] { device.synchronize(); }, false,
                      [] { note('u'); }};
  EXPECT_EQ(Sampler(device).run_round(work, {false, 1, 2}).launch, "blocked");
  EXPECT_EQ(log, "u[cc]du[cc]");
}

TEST_F(SamplerTest, WorkThatWaitsUnannouncedIsStillTimedAndLabelledRightly) {
  EXPECT_THROW(run({false, 1, 2}, true), MachineError);
  EXPECT_EQ(run({.calls = 2, .may_capture = false}, true).launch, "plain");
  EXPECT_EQ(executed, 1 + 2 * 2);
}

TEST_F(SamplerTest, WorkThatSaysItWaitsGetsNeither) {
  EXPECT_EQ(run({false, 1, 1}, true, true).launch, "plain");
  EXPECT_EQ(log, "[c][c]");
}

TEST_F(SamplerTest, AnErrorInARoundComesOutOfIt) {
  const auto enqueue = [&] {
    if (++executed == 3) check_device("lost");
  };
  EXPECT_THROW(Sampler(device).run_round({enqueue, [] {}, true}, {false, 5, 1}), StepError);
  EXPECT_EQ(executed, 3);
}

}  // namespace
}  // namespace moe

// The expected intervals are from SciPy's ttest_1samp and ttest_ind on the logarithms.
#include "harness/regression/time_ratios.hpp"

#include <gtest/gtest.h>

namespace moe {
namespace {

// The time of each pass, by run.
using TimesByRun = std::vector<std::vector<double>>;

std::array<Series, 2> warm_and_cold(const TimesByRun& runs) {
  Series series;
  for (int run = 0; run < std::ssize(runs); ++run) {
    for (int pass = 0; pass < std::ssize(runs[run]); ++pass) {
      series.rounds.push_back({run, pass, 1, 0, {runs[run][pass]}, {}});
    }
  }
  return {series, series};
}

CaseResult timed_case(const TimesByRun& runs) {
  CaseResult result;
  result.operation = "op";
  result.name = "case";
  result.timing.emplace().series = warm_and_cold(runs);
  return result;
}

// One run, in which the other implementation always takes 1.
Report interleaved(const std::vector<double>& ratios, size_t cases = 1) {
  CaseResult result = timed_case({ratios});
  result.timing->against = warm_and_cold({std::vector(ratios.size(), 1.0)});
  Report report;
  report.cases.assign(cases, result);
  return report;
}

TimeRatio operation_ratio(const Report& report) { return compare_interleaved_times(report).at(0); }

TimeRatio stored_ratio(const TimesByRun& before, const TimesByRun& now, double drift = 0) {
  const CaseResult old_case = timed_case(before);
  const CaseResult new_case = timed_case(now);
  return compare_stored_times({{&old_case, &new_case}}, kDefaultThreshold, drift).at(0);
}

void expect_ratio(const TimeRatio& found, double ratio, double low, double high) {
  EXPECT_NEAR(found.ratio, ratio, 1e-6);
  EXPECT_NEAR(found.low, low, 1e-6);
  EXPECT_NEAR(found.high, high, 1e-6);
}

const std::vector<double> kSlowerPasses{1.10, 1.25, 1.15, 1.30, 1.20, 1.22};  // p = 0.00032

TEST(TimeRatios, InterleavedTimesGetAOneSampleTest) {
  const TimeRatio slower = operation_ratio(interleaved(kSlowerPasses));
  expect_ratio(slower, 1.2015656, 1.1287981, 1.2790241);
  EXPECT_EQ(slower.verdict, TimeVerdict::kSlower);

  const TimeRatio noisy = operation_ratio(interleaved({0.9, 1.5, 1.0, 1.6}));
  expect_ratio(noisy, 1.2123093, 0.7671238, 1.9158497);
  EXPECT_EQ(noisy.verdict, TimeVerdict::kTooNoisy);
}

TEST(TimeRatios, ASteadyChangeCountsOnlyPastTheThreshold) {
  const auto verdict = [](double ratio) {
    return operation_ratio(interleaved(std::vector(8, ratio))).verdict;
  };
  EXPECT_EQ(verdict(1.03), TimeVerdict::kSame);
  EXPECT_EQ(verdict(1.06), TimeVerdict::kSlower);
  EXPECT_EQ(verdict(0.9), TimeVerdict::kFaster);
  EXPECT_EQ(operation_ratio(interleaved({2})).verdict, TimeVerdict::kTooNoisy);
}

// Each case is two tests, so 7 cases need p < 0.005 / 14 = 0.00036, and 8 need p < 0.00031.
TEST(TimeRatios, MoreCasesEachNeedMoreEvidence) {
  const auto of_a_case = [](size_t cases) {
    return compare_interleaved_times(interleaved(kSlowerPasses, cases)).back().verdict;
  };
  EXPECT_EQ(of_a_case(7), TimeVerdict::kSlower);
  EXPECT_EQ(of_a_case(8), TimeVerdict::kTooNoisy);
}

TEST(TimeRatios, NoiseThatAllCasesShareDoesNotAverageOut) {
  expect_ratio(operation_ratio(interleaved(kSlowerPasses, 50)), 1.2015656, 1.1287981, 1.2790241);
}

TEST(TimeRatios, StoredRunsGetATwoSampleTest) {
  expect_ratio(stored_ratio({{100}, {110}, {95}}, {{150}, {165}}), 1.5502991, 1.2571891, 1.9117470);
}

// The deviation is at its least, 1%. 24 passes give 8 degrees of freedom, and 4 runs alone give 2.
TEST(TimeRatios, PassesAddDegreesOfFreedom) {
  const TimeRatio found = stored_ratio({3, std::vector(6, 100.0)}, {std::vector(6, 110.0)});
  expect_ratio(found, 1.1, 1.0710963, 1.1296836);
  EXPECT_EQ(found.verdict, TimeVerdict::kSlower);
  EXPECT_EQ(stored_ratio({3, std::vector{100.0}}, {{110}}).verdict, TimeVerdict::kTooNoisy);
}

TEST(TimeRatios, OnlyASlowerMachineExplainsASlowdown) {
  const auto verdict = [](double drift) {
    return stored_ratio({3, std::vector(6, 100.0)}, {std::vector(6, 110.0)}, drift).verdict;
  };
  EXPECT_EQ(verdict(0.1), TimeVerdict::kTooNoisy);
  EXPECT_EQ(verdict(-0.1), TimeVerdict::kSlower);
}

TEST(TimeRatios, ThrottlingOnOneSideExplainsUpToTwiceTheTime) {
  const auto verdict = [](double ratio) {
    Report report = interleaved(std::vector(8, ratio));
    for (Series& series : report.cases[0].timing.value().series) {
      for (Round& round : series.rounds) round.throttled = {0};
    }
    return operation_ratio(report).verdict;
  };
  EXPECT_EQ(verdict(1.9), TimeVerdict::kTooNoisy);
  EXPECT_EQ(verdict(2.2), TimeVerdict::kSlower);
}

}  // namespace
}  // namespace moe

// Whether one set of timings is slower than another. docs/slowdowns.md explains the statistics.
#pragma once

#include "harness/result/result.hpp"

namespace moe {

// A stored baseline needs this many runs before their spread says anything.
inline constexpr int kLeastBaselineRuns = 3;

enum class TimeVerdict : uint8_t { kSame, kSlower, kFaster, kTooNoisy };
inline const std::map<TimeVerdict, std::string> kTimeVerdictNames{
    {TimeVerdict::kSame, "same"},
    {TimeVerdict::kSlower, "slower"},
    {TimeVerdict::kFaster, "faster"},
    {TimeVerdict::kTooNoisy, "too_noisy"}};

// Of one case with one state of the cache, or of all of an operation's together.
struct TimeRatio {
  std::string operation;
  std::string name;  // empty for a whole operation
  size_t cache = kWarm;
  size_t cases = 1;
  double ratio = 1;  // new over old
  double low = 0;    // a 95% interval, not corrected for the number of tests
  double high = 0;
  TimeVerdict verdict = TimeVerdict::kSame;

  std::string subject() const;
  std::string figures() const;
};

struct TimedPair {
  const CaseResult* before;
  const CaseResult* now;
};

// Both of these list whole operations first, and then each case with each state of the cache.
// This one is for --against, whose two implementations were timed in alternation.
std::vector<TimeRatio> compare_interleaved_times(const Report& report);
// `drift` is the logarithm of how much slower the machine itself has become.
std::vector<TimeRatio> compare_stored_times(const std::vector<TimedPair>& pairs, double threshold,
                                            double drift);

}  // namespace moe

// Whether one set of timings is slower than another. docs/nightly.md explains the statistics.
#pragma once

#include "harness/result/result.hpp"

namespace moe {

// A stored baseline needs this many runs before their spread says anything.
inline constexpr int kLeastBaselineRuns = 3;

enum class Pace : uint8_t { kSame, kSlower, kFaster, kTooNoisy };
inline constexpr std::array<const char*, 4> kPaceNames{"same", "slower", "faster", "too_noisy"};

// Of one case with one state of the cache, or of all of an operation's together.
struct TimeRatio {
  std::string operation;
  std::string name;  // empty for a whole operation
  size_t cache = kWarm;
  size_t cases = 1;
  double ratio = 1;  // new over old
  double low = 0;    // these two hold 95% for this one comparison
  double high = 0;
  Pace pace = Pace::kSame;

  std::string subject() const;
  std::string figures() const;
};

struct TimedPair {
  const CaseResult* before;
  const CaseResult* now;
};

// Operations come first in both results.
std::vector<TimeRatio> judge_interleaved(const Report& report);
// `drift` is the logarithm of how much slower the machine itself has become.
std::vector<TimeRatio> judge_stored(const std::vector<TimedPair>& pairs, double threshold,
                                    double drift);

Json to_json(const TimeRatio& ratio);

}  // namespace moe

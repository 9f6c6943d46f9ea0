// What changed from one report to another.
#pragma once

#include "harness/report/pace.hpp"

namespace moe {

struct CompareRules {
  double threshold = kDefaultThreshold;
  bool allow_simulator = false;
  bool allow_transport_change = false;
  bool allow_ungated_times = false;
  bool gate_times_across_devices = false;
  bool same_inputs = false;
};

// In the order in which they are shown.
enum class Change : uint8_t {
  kRegression,
  kNote,
  kTooNoisy,
  kFix,
  kSpeedUp,
  kWaived,
  kStillFailing,
  kNewCase,
  kOtherStatus,
  kBoundGrowth,
  kOtherInputs,
  kLostTiming,
  kWrongOutput,
  kLegalDifference,
  kTimeRatio,
};
inline constexpr size_t kChangeCount = static_cast<size_t>(Change::kTimeRatio) + 1;

struct Finding {
  std::string name;  // of a case; empty for the run as a whole
  std::string detail;
};

struct OutputClasses {
  size_t identical = 0;
  size_t legal = 0;
  size_t wrong = 0;
};

// A row of `times`, with each device's share of its own limit; 0 where that is unknown.
struct ComparedTime {
  TimeRatio ratio;
  double old_share = 0;
  double new_share = 0;
};

struct Comparison {
  std::array<std::vector<Finding>, kChangeCount> findings;
  size_t common_cases = 0;
  size_t missing_cases = 0;  // of the baseline's
  size_t baseline_passes = 0;
  size_t kept_passes = 0;  // those of them that still pass
  OutputClasses outputs;
  std::vector<ComparedTime> times;
  bool has_times = false;  // in the baseline
  bool times_gated = false;

  void add(Change change, std::string name, std::string detail) {
    findings[static_cast<size_t>(change)].push_back({std::move(name), std::move(detail)});
  }
  // A regression, or a note if `flag` was given.
  void add_unless(bool allowed, const char* flag, std::string name, const std::string& detail);
  const std::vector<Finding>& of(Change change) const {
    return findings[static_cast<size_t>(change)];
  }
  bool regressed() const { return !of(Change::kRegression).empty(); }
};

Comparison compare_reports(const Report& before, const Report& now, const CompareRules& rules);

}  // namespace moe

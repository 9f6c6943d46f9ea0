#include "harness/compare/time_changes.hpp"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "harness/core/statistics.hpp"

namespace moe {
namespace {

bool same_device(const Report& a, const Report& b) {
  return a.implementation.device_key() == b.implementation.device_key() &&
         (a.implementation.gpu || a.environment.cpu == b.environment.cpu);
}

size_t runs_in(const Timing& timing) {
  std::set<int> runs;
  for (const Round& round : timing.series[kWarm].rounds) runs.insert(round.run);
  return runs.size();
}

// No implementation can change the device's limits, so a change in them is the machine's.
double machine_drift(const Limits& before, const Limits& now) {
  if (before.empty() || now.empty()) return 0;
  return std::log(median(before.copy_gb_per_s) / median(now.copy_gb_per_s));
}

double floor_share(const Report& report, const CaseResult& result, size_t cache) {
  if (report.limits.empty()) return 0;
  return report.limits.floor_us(result.timing->traffic.bytes, cache) /
         result.timing->series[cache].median_us();
}

// Empty if they are gated.
std::string why_not_gated(const Report& before, const Report& now,
                          const std::vector<TimedPair>& pairs, const CompareRules& rules) {
  if (!same_device(before, now) && !rules.gate_times_across_devices) {
    return "the devices differ; --gate-times would gate them";
  }
  size_t runs = 0;
  for (const TimedPair& pair : pairs) runs = std::max(runs, runs_in(*pair.before->timing));
  if (runs >= kLeastBaselineRuns) return "";
  return fmt::format(
      "the baseline has {} run{}, and needs {} or more to show its noise; make it with --repeat",
      runs, runs == 1 ? "" : "s", kLeastBaselineRuns);
}

void add_time(const ComparedTime& time, double threshold, Comparison& comparison) {
  const TimeRatio& ratio = time.ratio;
  std::string detail = ratio.figures();
  if (time.old_share > 0 && time.new_share > 0) {
    detail += fmt::format(", from {:.1f}% to {:.1f}% of the limit", 100 * time.old_share,
                          100 * time.new_share);
  }
  Change change = Change::kTimeRatio;
  if (comparison.times_gated && ratio.pace == Pace::kSlower) change = Change::kRegression;
  if (comparison.times_gated && ratio.pace == Pace::kFaster) change = Change::kSpeedUp;
  const bool is_operation = ratio.name.empty();
  if (comparison.times_gated && ratio.pace == Pace::kTooNoisy &&
      (is_operation || ratio.ratio > 1 + threshold)) {
    change = Change::kTooNoisy;
  }
  if (change != Change::kTimeRatio || is_operation || !comparison.times_gated) {
    comparison.add(change, ratio.subject(), detail);
  }
  comparison.times.push_back(time);
}

}  // namespace

void compare_times(const Report& before, const Report& now, std::vector<TimedPair> pairs,
                   const CompareRules& rules, Comparison& comparison) {
  comparison.has_times =
      std::ranges::any_of(before.cases, [](const CaseResult& c) { return c.timing.has_value(); });
  std::erase_if(pairs, [](const TimedPair& p) {
    return p.before->timing->shares_gpu || p.now->timing->shares_gpu;
  });
  if (pairs.empty()) return;
  if (before.implementation.simulated != now.implementation.simulated) {
    return comparison.add(Change::kNote, "",
                          "times are not compared: only one report's are simulated");
  }
  const std::string excuse = why_not_gated(before, now, pairs, rules);
  comparison.times_gated = excuse.empty();
  if (!excuse.empty())
    comparison.add(Change::kNote, "", "times are shown but not gated: " + excuse);
  if (now.implementation.simulated) comparison.add(Change::kNote, "", "all times are simulated");

  std::map<std::string_view, TimedPair> by_name;
  for (const TimedPair& pair : pairs) by_name.emplace(pair.now->name, pair);
  const double drift = same_device(before, now) ? machine_drift(before.limits, now.limits) : 0;
  for (const TimeRatio& ratio : judge_stored(pairs, rules.threshold, drift)) {
    ComparedTime time{ratio};
    if (const auto pair = by_name.find(ratio.name); pair != by_name.end()) {
      time.old_share = floor_share(before, *pair->second.before, ratio.cache);
      time.new_share = floor_share(now, *pair->second.now, ratio.cache);
    }
    add_time(time, rules.threshold, comparison);
  }
}

}  // namespace moe

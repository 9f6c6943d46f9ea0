#include "harness/report/pace.hpp"

#include <fmt/core.h>

#include <boost/math/distributions/students_t.hpp>
#include <nlohmann/json.hpp>

#include "harness/core/statistics.hpp"
#include "harness/report/timing_json.hpp"

namespace moe {
namespace {

// The chance of any false alarm among all operations, and again among all cases.
constexpr double kFalseAlarmRate = 0.005;
// A few units can agree by luck, so none is trusted to be steadier than these.
constexpr double kLeastOperationDeviation = 0.01;
constexpr double kLeastCaseDeviation = 0.02;

// Throttling on one side excuses a change of up to this factor.
constexpr double kMostThrottling = 2;

// Logarithms of times or of ratios, by run and pass.
using Unit = std::pair<int, int>;
using ByUnit = std::vector<std::pair<Unit, double>>;

// One value for each unit, in order.
ByUnit centres_of(ByUnit values) {
  std::ranges::sort(values);
  size_t kept = 0;
  for (size_t first = 0, end = 0; first < values.size(); first = end) {
    while (end < values.size() && values[end].first == values[first].first) ++end;
    const double middle =
        (values[(first + end - 1) / 2].second + values[(first + end) / 2].second) / 2;
    values[kept++] = {values[first].first, middle};
  }
  values.resize(kept);
  return values;
}

std::vector<double> values_of(const ByUnit& by_unit) {
  std::vector<double> values;
  values.reserve(by_unit.size());
  for (const auto& entry : by_unit) values.push_back(entry.second);
  return values;
}

// Over those of `against`, if given.
ByUnit times_by_pass(const Series& series, const Series* against = nullptr) {
  ByUnit values;
  values.reserve(series.rounds.size());
  for (size_t i = 0; i < series.rounds.size(); ++i) {
    const Round& round = series.rounds[i];
    const double divisor = against != nullptr ? median(against->rounds[i].samples) : 1;
    values.emplace_back(Unit(round.run, round.pass), std::log(median(round.samples) / divisor));
  }
  return centres_of(std::move(values));
}

// The mean of many rows in each unit, so that what they suffer together counts as noise once.
// Rows may lack units, so each contributes its distance from its own centre.
ByUnit pooled(const std::vector<const ByUnit*>& rows) {
  std::map<Unit, std::vector<double>> distances;
  double total = 0;
  for (const ByUnit* row : rows) {
    const double centre = middle_mean(values_of(*row));
    total += centre;
    for (const auto& [unit, value] : *row) distances[unit].push_back(value - centre);
  }
  size_t most_rows = 0;
  for (const auto& entry : distances) most_rows = std::max(most_rows, entry.second.size());
  ByUnit result;
  for (const auto& [unit, values] : distances) {
    if (2 * values.size() >= most_rows)
      result.emplace_back(unit, total / static_cast<double>(rows.size()) + middle_mean(values));
  }
  return result;
}

// `before` is empty where `now` already holds ratios.
struct Evidence {
  TimeRatio subject;
  ByUnit now;
  ByUnit before;
  bool throttled = false;
};

std::vector<double> values_by_run(const ByUnit& by_pass) {
  std::map<int, std::vector<double>> runs;
  for (const auto& [unit, value] : by_pass) runs[unit.first].push_back(value);
  std::vector<double> values;
  values.reserve(runs.size());
  for (const auto& entry : runs) values.push_back(middle_mean(entry.second));
  return values;
}

// A machine can stay in one mood for several runs, so stored runs are trusted to agree no better
// than their passes do. Interleaved ratios need no such care.
double deviation_of_passes(const Evidence& evidence) {
  const size_t count = evidence.now.size() + evidence.before.size();
  if (evidence.before.empty() || evidence.now.empty() || count <= 2) return 0;
  return std::sqrt(
      (squared_spread(values_of(evidence.now)) + squared_spread(values_of(evidence.before))) /
      static_cast<double>(count - 2));
}

class Judge {
 public:
  Judge(double threshold, double drift) : threshold_(std::log1p(threshold)), drift_(drift) {}

  std::vector<TimeRatio> run(const std::vector<Evidence>& cases) {
    std::map<std::string, std::vector<const Evidence*>> by_operation;
    for (const Evidence& evidence : cases)
      by_operation[evidence.subject.operation].push_back(&evidence);
    std::vector<Evidence> operations;
    std::vector<double> deviations;
    deviations.reserve(by_operation.size());
    for (const auto& entry : by_operation)
      deviations.push_back(deviation_of_passes(operations.emplace_back(together(entry.second))));
    // One operation may have had a quiet spell that the others show to be luck.
    const double of_machine = deviations.empty() ? 0 : median(deviations);
    std::vector<TimeRatio> ratios;
    const auto test_all = [&](const std::vector<Evidence>& all, double least) {
      for (const Evidence& evidence : all) {
        ratios.push_back(test(evidence, all.size(),
                              std::max({least, of_machine, deviation_of_passes(evidence)})));
      }
    };
    test_all(operations, kLeastOperationDeviation);
    test_all(cases, kLeastCaseDeviation);
    return ratios;
  }

 private:
  static Evidence together(const std::vector<const Evidence*>& cases) {
    std::vector<const ByUnit*> now;
    std::vector<const ByUnit*> before;
    size_t throttled = 0;
    for (const Evidence* evidence : cases) {
      now.push_back(&evidence->now);
      if (!evidence->before.empty()) before.push_back(&evidence->before);
      throttled += evidence->throttled ? 1 : 0;
    }
    return {{cases.front()->subject.operation, "", kWarm, cases.size() / kCacheNames.size()},
            pooled(now),
            pooled(before),
            2 * throttled > cases.size()};
  }

  double critical_value(size_t degrees, double tail) {
    const auto [entry, is_new] = critical_values_.emplace(std::pair(degrees, tail), 0);
    if (is_new)
      entry->second =
          quantile(complement(boost::math::students_t(static_cast<double>(degrees)), tail));
    return entry->second;
  }

  // Student's test, with Bonferroni's correction for the number of tests.
  TimeRatio test(const Evidence& evidence, size_t tests, double least_deviation) {
    double change = 0;
    double squares = 0;
    double inverse_counts = 0;
    size_t degrees = 0;
    for (const ByUnit* side : {&evidence.now, &evidence.before}) {
      if (side->empty()) continue;
      const std::vector<double> values =
          evidence.before.empty() ? values_of(*side) : values_by_run(*side);
      change += side == &evidence.now ? mean(values) : -mean(values);
      squares += squared_spread(values);
      inverse_counts += 1 / static_cast<double>(values.size());
      degrees += values.size() - 1;
    }
    TimeRatio result = evidence.subject;
    result.ratio = std::exp(change);
    result.pace = Pace::kTooNoisy;
    if (degrees == 0) return result;
    const double deviation =
        std::max(std::sqrt(squares / static_cast<double>(degrees)), least_deviation);
    const double error = deviation * std::sqrt(inverse_counts);
    // The passes have vouched for the deviation too, though neighbours are not independent.
    degrees = std::max(degrees, (evidence.now.size() + evidence.before.size()) / 3);
    // A slower machine explains only a slowdown, and a faster one only a speed-up.
    const double excuse = (change * drift_ > 0 ? std::abs(drift_) : 0) +
                          (evidence.throttled ? std::log(kMostThrottling) : 0);
    const double reach = critical_value(degrees, 0.025) * error + excuse;
    const double needed =
        critical_value(degrees, kFalseAlarmRate / static_cast<double>(tests)) * error + excuse;
    result.low = std::exp(change - reach);
    result.high = std::exp(change + reach);

    if (std::abs(change) > std::max(threshold_, needed)) {
      result.pace = change > 0 ? Pace::kSlower : Pace::kFaster;
    } else if (change + reach <= threshold_) {
      result.pace = Pace::kSame;
    }
    return result;
  }

  double threshold_;
  double drift_;
  std::map<std::pair<size_t, double>, double> critical_values_;
};

// A GPU that is always at its power cap is steady; one that is throttled on one side only is not.
bool throttled_unequally(const Series& a, const Series& b) {
  return std::abs(a.throttled_share() - b.throttled_share()) > 0.5;
}

}  // namespace

std::string TimeRatio::subject() const {
  return name.empty() ? fmt::format("{}, over {} case{}", operation, cases, cases == 1 ? "" : "s")
                      : fmt::format("{} ({} L2)", name, kCacheNames[cache]);
}

std::string TimeRatio::figures() const {
  return fmt::format("{:.3f} × the time{}", ratio,
                     high > 0 ? fmt::format(" ({:.2f} to {:.2f})", low, high) : "");
}

std::vector<TimeRatio> judge_interleaved(const Report& report) {
  std::vector<Evidence> cases;
  for (const CaseResult& result : report.cases) {
    if (!result.has_comparable_time() || !result.timing->against) continue;
    for (const size_t cache : {kWarm, kCold}) {
      const Series& own = result.timing->series[cache];
      const Series& against = (*result.timing->against)[cache];
      cases.push_back({{result.operation, result.name, cache},
                       times_by_pass(own, &against),
                       {},
                       throttled_unequally(own, against)});
    }
  }
  return Judge(report.threshold, 0).run(cases);
}

std::vector<TimeRatio> judge_stored(const std::vector<TimedPair>& pairs, double threshold,
                                    double drift) {
  std::vector<Evidence> cases;
  for (const auto& [before, now] : pairs) {
    for (const size_t cache : {kWarm, kCold}) {
      const Series& old_series = before->timing->series[cache];
      const Series& new_series = now->timing->series[cache];
      cases.push_back({{now->operation, now->name, cache},
                       times_by_pass(new_series),
                       times_by_pass(old_series),
                       throttled_unequally(new_series, old_series)});
    }
  }
  return Judge(threshold, drift).run(cases);
}

Json to_json(const TimeRatio& ratio) {
  Json json = {{"operation", ratio.operation}};
  if (ratio.name.empty()) {
    json["cases"] = ratio.cases;
  } else {
    json["name"] = ratio.name;
    json["cache"] = kCacheNames[ratio.cache];
  }
  json["ratio"] = short_number(ratio.ratio);
  if (ratio.high > 0) json["interval"] = {short_number(ratio.low), short_number(ratio.high)};
  json["verdict"] = kPaceNames[static_cast<size_t>(ratio.pace)];
  return json;
}

}  // namespace moe

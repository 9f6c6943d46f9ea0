#include "harness/regression/time_ratios.hpp"

#include <fmt/core.h>

#include <boost/math/distributions/students_t.hpp>
#include <ranges>

#include "harness/core/statistics.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

// The chance of any false alarm among all operations, and again among all cases.
constexpr double kFalseAlarmRate = 0.005;
// A few observations can agree by chance, so no standard deviation is taken as less than these.
constexpr double kLeastOperationDeviation = 0.01;
constexpr double kLeastCaseDeviation = 0.02;

// Throttling on one side excuses a change of up to this factor.
constexpr double kMostThrottling = 2;

// A run's number, and that of a pass within it.
using PassId = std::pair<int, int>;
// Logarithms of times, or of ratios of times.
using ByPass = std::vector<std::pair<PassId, double>>;

// The times of one case or operation. `before` is empty where `now` already holds ratios.
struct Observations {
  TimeRatio subject;
  ByPass now;
  ByPass before;
  bool throttled = false;
};

std::vector<double> values_of(const ByPass& by_pass) {
  const auto values = std::views::values(by_pass);
  return {values.begin(), values.end()};
}

// The median of each pass's rounds. With `against`, each round's time is first divided by that of
// the round that was taken next to it.
ByPass times_by_pass(const Series& series, const Series* against = nullptr) {
  std::map<PassId, std::vector<double>> passes;
  for (size_t i = 0; i < series.rounds.size(); ++i) {
    const Round& round = series.rounds[i];
    const double divisor = against != nullptr ? median(against->rounds[i].samples) : 1;
    passes[{round.run, round.pass}].push_back(std::log(median(round.samples) / divisor));
  }
  ByPass medians;
  for (auto& [pass, values] : passes) medians.emplace_back(pass, median(std::move(values)));
  return medians;
}

// Averages many cases within each pass. A disturbance that slows them all is then one observation,
// and not many that agree. Some cases have fewer passes, so each is measured from its own mean, and
// a pass that has under half as many cases as the fullest is left out.
ByPass pooled(const std::vector<const Observations*>& cases, ByPass Observations::* side) {
  std::map<PassId, std::vector<double>> distances;
  double total = 0;
  for (const Observations* seen : cases) {
    const ByPass& times = seen->*side;
    if (times.empty()) continue;
    const double centre = interquartile_mean(values_of(times));
    total += centre;
    for (const auto& [pass, value] : times) distances[pass].push_back(value - centre);
  }
  size_t most_cases = 0;
  for (const auto& entry : distances) most_cases = std::max(most_cases, entry.second.size());
  ByPass result;
  for (const auto& [pass, values] : distances) {
    if (2 * values.size() >= most_cases)
      result.emplace_back(pass,
                          total / static_cast<double>(cases.size()) + interquartile_mean(values));
  }
  return result;
}

std::vector<double> values_by_run(const ByPass& by_pass) {
  std::map<int, std::vector<double>> runs;
  for (const auto& [pass, value] : by_pass) runs[pass.first].push_back(value);
  std::vector<double> values;
  values.reserve(runs.size());
  for (const auto& entry : runs) values.push_back(interquartile_mean(entry.second));
  return values;
}

// A machine can stay fast or slow for several runs, which then agree better than a later run will.
// So the passes' standard deviation is a lower limit for the runs'. It is 0 for interleaved ratios,
// where the machine's speed cancels.
double deviation_of_passes(const Observations& seen) {
  const size_t count = seen.now.size() + seen.before.size();
  if (seen.before.empty() || seen.now.empty() || count <= 2) return 0;
  return std::sqrt((sum_of_squares(values_of(seen.now)) + sum_of_squares(values_of(seen.before))) /
                   static_cast<double>(count - 2));
}

class TTests {
 public:
  TTests(double threshold, double drift) : threshold_(std::log1p(threshold)), drift_(drift) {}

  std::vector<TimeRatio> run(const std::vector<Observations>& cases) {
    std::map<std::string, std::vector<const Observations*>> by_operation;
    for (const Observations& seen : cases) by_operation[seen.subject.operation].push_back(&seen);
    std::vector<Observations> operations;
    std::vector<double> deviations;
    deviations.reserve(by_operation.size());
    for (const auto& entry : by_operation)
      deviations.push_back(
          deviation_of_passes(operations.emplace_back(of_operation(entry.second))));
    // An operation may be steady by chance, so the median operation's deviation is a limit too.
    const double typical = deviations.empty() ? 0 : median(deviations);
    std::vector<TimeRatio> ratios;
    const auto test_all = [&](const std::vector<Observations>& all, double least) {
      for (const Observations& seen : all) {
        ratios.push_back(
            test(seen, all.size(), std::max({least, typical, deviation_of_passes(seen)})));
      }
    };
    test_all(operations, kLeastOperationDeviation);
    test_all(cases, kLeastCaseDeviation);
    return ratios;
  }

 private:
  static Observations of_operation(const std::vector<const Observations*>& cases) {
    const size_t throttled = std::ranges::count(cases, true, &Observations::throttled);
    return {{cases.front()->subject.operation, "", kWarm, cases.size() / kCacheNames.size()},
            pooled(cases, &Observations::now),
            pooled(cases, &Observations::before),
            2 * throttled > cases.size()};
  }

  double critical_value(size_t degrees, double tail) {
    const auto [entry, is_new] = critical_values_.emplace(std::pair(degrees, tail), 0);
    if (is_new)
      entry->second =
          quantile(complement(boost::math::students_t(static_cast<double>(degrees)), tail));
    return entry->second;
  }

  // Student's t-test, with Bonferroni's correction for the number of tests. An observation is a run
  // against a stored baseline, and a pass where ratios are interleaved.
  TimeRatio test(const Observations& seen, size_t tests, double least_deviation) {
    double change = 0;
    double squares = 0;
    double inverse_counts = 0;
    size_t degrees = 0;
    for (const ByPass* side : {&seen.now, &seen.before}) {
      if (side->empty()) continue;
      const std::vector<double> values =
          seen.before.empty() ? values_of(*side) : values_by_run(*side);
      change += side == &seen.now ? mean(values) : -mean(values);
      squares += sum_of_squares(values);
      inverse_counts += 1 / static_cast<double>(values.size());
      degrees += values.size() - 1;
    }
    TimeRatio result = seen.subject;
    result.ratio = std::exp(change);
    result.verdict = TimeVerdict::kTooNoisy;
    if (degrees == 0) return result;
    const double deviation =
        std::max(std::sqrt(squares / static_cast<double>(degrees)), least_deviation);
    const double error = deviation * std::sqrt(inverse_counts);
    // Three stored runs and a new one have only 2 degrees of freedom, whose critical value is so
    // large that even a doubled time could pass. But the deviation is at least that of all n
    // passes, so it is better known than the runs alone suggest. Passes in one run are correlated,
    // so three count as one: n / 3. That is a rule of thumb. With interleaved ratios n - 1 is never
    // less.
    degrees = std::max(degrees, (seen.now.size() + seen.before.size()) / 3);
    // A slower machine explains only a slowdown, and a faster one only a speed-up.
    const double allowance = (change * drift_ > 0 ? std::abs(drift_) : 0) +
                             (seen.throttled ? std::log(kMostThrottling) : 0);
    const double half_interval = critical_value(degrees, 0.025) * error + allowance;
    const double needed =
        critical_value(degrees, kFalseAlarmRate / static_cast<double>(tests)) * error + allowance;
    result.low = std::exp(change - half_interval);
    result.high = std::exp(change + half_interval);

    if (std::abs(change) > std::max(threshold_, needed)) {
      result.verdict = change > 0 ? TimeVerdict::kSlower : TimeVerdict::kFaster;
    } else if (change + half_interval <= threshold_) {
      result.verdict = TimeVerdict::kSame;
    }
    return result;
  }

  double threshold_;
  double drift_;
  std::map<std::pair<size_t, double>, double> critical_values_;
};

// Throttling distorts a ratio only if it affects one side and not the other.
bool throttled_unequally(const Series& a, const Series& b) {
  return std::abs(a.throttled_share() - b.throttled_share()) > 0.5;
}

}  // namespace

std::string TimeRatio::subject() const {
  return name.empty() ? fmt::format("{}, over {}", operation, count_of(cases, "case"))
                      : fmt::format("{} ({} L2)", name, kCacheNames.at(cache));
}

std::string TimeRatio::figures() const {
  return fmt::format("{:.3f} × the time{}", ratio,
                     high > 0 ? fmt::format(" ({:.2f} to {:.2f})", low, high) : "");
}

std::vector<TimeRatio> compare_interleaved_times(const Report& report) {
  std::vector<Observations> cases;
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
  return TTests(report.threshold, 0).run(cases);
}

std::vector<TimeRatio> compare_stored_times(const std::vector<TimedPair>& pairs, double threshold,
                                            double drift) {
  std::vector<Observations> cases;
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
  return TTests(threshold, drift).run(cases);
}

}  // namespace moe

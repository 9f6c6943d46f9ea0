#include "harness/bench/schedule.hpp"

#include <cmath>
#include <list>

#include "harness/core/errors.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/statistics.hpp"

namespace moe {
namespace {

// A pass is the unit of the statistics, so even a slow case gets the least number.
constexpr int kLeastPasses = 5;
constexpr int kLeastPassesAgainst = 8;  // a verdict needs more than a median does
constexpr int kPlannedPasses = 8;
constexpr int kMostPasses = 12;
constexpr int kRoundsInVisit = 5;  // one to warm up, and two for each state of the cache
constexpr int kMostSamples = 15;
constexpr double kLeastSampleMicroseconds = 200;  // far above an event's resolution
constexpr double kSettledError = 0.005;           // of the median, relative

// An implementation did not get through a step.
struct Setback {
  size_t side;  // 0 for the one under test, 1 for the other
  GroupOutcome outcome;
};

// An implementation did not get through its first capture in a graph. That is no fault.
struct Uncapturable {
  size_t side;
};

using Sides = std::vector<std::unique_ptr<WorkerGroup>>;

bool is_settled(const std::array<Series, 2>& both) {
  return std::ranges::all_of(both, [](const Series& series) {
    return series.noise() / std::sqrt(series.rounds.size()) < kSettledError;
  });
}

class CaseTimer {
 public:
  CaseTimer(const Catalog& catalog, const BenchCase& bench_case, const BenchSettings& settings,
            bool keeps_inputs)
      : job_(*bench_case.job),
        result_(*bench_case.result),
        operation_(find_operation(catalog.suite(result_.suite), result_.operation)),
        settings_(settings),
        keeps_inputs_(keeps_inputs) {
    timing_.simulated = settings.simulated;
    timing_.against_problem = bench_case.against_problem;
    if (settings.against && timing_.against_problem.empty()) timing_.against.emplace();
  }

  const CaseResult& result() const { return result_; }

  // Returns whether the case has ended.
  bool visit(Sides& sides, int pass) {
    for (;;) {
      try {
        return attempt_visit(sides, pass);
      } catch (const Uncapturable& failed) {
        may_capture_[failed.side] = false;
        sides[failed.side]->replace_workers();
      } catch (const Setback& setback) {
        if (setback.side == 0) return end_without_timing(setback.outcome);
        drop_against(setback.outcome);
      } catch (const MachineError& error) {
        result_.reason = fmt::format("not timed: {}", error.what());
        return true;
      } catch (const std::bad_alloc&) {
        result_.reason = "not timed: not enough memory";
        return true;
      }
    }
  }

 private:
  size_t side_count() const { return timing_.against ? 2 : 1; }

  static GroupOutcome require(size_t side, GroupOutcome outcome) {
    if (outcome.status != Status::kPass) throw Setback{side, std::move(outcome)};
    return outcome;
  }

  CaseData generate(const std::function<CaseData()>& load) const {
    CaseData data;
    run_or_abandon([&] { data = load(); }, settings_.exit_now);
    return data;
  }

  RoundResult time(Sides& sides, size_t side, RoundRequest request) const {
    request.may_capture = request.may_capture && may_capture_[side];
    return require(side, sides[side]->time(request)).timed;
  }

  // Calls that worked outside a capture may fail in one, or even abort.
  RoundResult time_first_capture(Sides& sides, size_t side, int calls) const {
    try {
      return time(sides, side, {false, 1, calls});
    } catch (const Setback&) {
      if (may_capture_[side]) throw Uncapturable{side};
      throw;
    }
  }

  bool attempt_visit(Sides& sides, int pass) {
    const CaseData data = inputs_ ? *inputs_ : generate(job_.load);
    if (keeps_inputs_) inputs_ = data;
    for (size_t side = 0; side < side_count(); ++side) {
      const GroupOutcome staged = require(side, sides[side]->stage(operation_, data));
      timing_.shares_gpu |= staged.shares_gpu;
      const char* transport = kTransportNames[static_cast<size_t>(staged.transport)];
      if (side == 0 && transport != result_.transport) {
        throw MachineError(
            fmt::format("it was judged on {}, and now gets {}", result_.transport, transport));
      }
    }
    const auto start = Clock::now();
    if (pass == 0) plan(sides, data);
    for (RoundRequest& request : requests_) request.core = pass;
    for (size_t side = 0; side < side_count(); ++side) time(sides, side, requests_[kWarm]);
    for (const size_t cache : {kWarm, kCold}) {
      // A B and then B A, so that neither gains from its place.
      for (size_t turn = 0; turn < 2 * side_count(); ++turn) {
        const size_t side = ((turn + 1) / 2 + pass) % side_count();
        take_round(sides, side, cache, pass);
      }
    }
    seconds_ += seconds_since(start) / static_cast<double>(side_count());
    const bool ended = has_enough(pass + 1);
    if (ended) finish(sides);
    for (const std::unique_ptr<WorkerGroup>& side : sides) side->unstage();
    return ended;
  }

  // Both implementations and all ranks get the same counts, made for the slowest.
  void plan(Sides& sides, const CaseData& data) {
    for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
      const Traffic own = operation_.traffic(data, rank);
      Traffic& most = timing_.traffic;
      most = {std::max(most.bytes, own.bytes),
              std::max(most.collective_bytes, own.collective_bytes), own.bus_factor};
    }
    double call_us = 0;
    for (size_t side = 0; side < side_count(); ++side) {
      RoundResult probe = time(sides, side, {.may_capture = false});
      if (probe.by_events) probe = time_first_capture(sides, side, 1);
      if (probe.launch != "graph") may_capture_[side] = false;
      call_us = std::max(call_us, probe.round.samples.front());
    }
    const auto fitting = [](double count, int most) {
      return static_cast<int>(std::clamp(std::floor(count), 1.0, static_cast<double>(most)));
    };
    const int calls = fitting(kLeastSampleMicroseconds / call_us, kMostCalls);
    const double round_us = 1e6 * settings_.seconds_a_case / (kPlannedPasses * kRoundsInVisit);
    const int samples =
        fitting(round_us / std::max(call_us, kLeastSampleMicroseconds) - 1, kMostSamples);
    requests_ = {{{false, samples, calls}, {true, samples, 1}}};
    for (size_t side = 0; side < side_count(); ++side) {
      if (may_capture_[side] && calls > 1) time_first_capture(sides, side, calls);
    }
  }

  void take_round(Sides& sides, size_t side, size_t cache, int pass) {
    RoundResult timed = time(sides, side, requests_[cache]);
    timed.round.pass = pass;
    Series& series = (side == 0 ? timing_.series : *timing_.against)[cache];
    series.launch = timed.launch;
    series.rounds.push_back(std::move(timed.round));
    if (side > 0) return;
    timing_.clock = timed.by_events ? "events" : "wall";
    if (timed.work.launches > 0) timing_.work = timed.work;
  }

  bool has_enough(int passes) {
    timing_.settled =
        is_settled(timing_.series) && (!timing_.against || is_settled(*timing_.against));
    return passes >= (timing_.against ? kLeastPassesAgainst : kLeastPasses) &&
           (timing_.settled || passes == kMostPasses || seconds_ >= settings_.seconds_a_case);
  }

  // In the buffers and by the path that were timed, so that a remembered answer is now wrong.
  void finish(Sides& sides) {
    CaseData fresh = generate(job_.load_fresh);
    for (size_t side = 0; side < side_count(); ++side) {
      GroupOutcome outcome = require(side, sides[side]->rerun(operation_, fresh));
      for (size_t rank = 0; rank < fresh.ranks.size(); ++rank) {
        fresh.ranks[rank].outputs = std::move(outcome.outputs[rank]);
      }
      run_or_abandon([&] { operation_.judge(fresh, outcome.verdict); }, settings_.exit_now);
      if (outcome.verdict.passed()) continue;
      outcome.status = Status::kFail;
      throw Setback{side, std::move(outcome)};
    }
    result_.timing = std::move(timing_);
    inputs_.reset();
  }

  void drop_against(const GroupOutcome& outcome) {
    timing_.against.reset();
    timing_.against_problem = fmt::format("{} while it was timed", name_of(outcome.status));
  }

  bool end_without_timing(GroupOutcome outcome) {
    inputs_.reset();
    if (!is_failure(outcome.status)) {
      result_.reason = "not timed: " + outcome.reason;
      return true;
    }
    outcome.verdict.extend_messages(", after repeated calls for timing");
    result_.status = outcome.status;
    result_.failures = outcome.verdict.failures();
    if (!outcome.reason.empty()) result_.reason = "while it was timed: " + outcome.reason;
    result_.log = outcome.log;
    return true;
  }

  const Job& job_;
  CaseResult& result_;
  const Operation& operation_;
  const BenchSettings& settings_;
  bool keeps_inputs_;
  std::optional<CaseData> inputs_;
  std::array<RoundRequest, 2> requests_;
  std::array<bool, 2> may_capture_{true, true};  // by side
  Timing timing_;
  double seconds_ = 0;
};

}  // namespace

void time_cases(const Catalog& catalog, const std::vector<BenchCase>& cases,
                const BenchSettings& settings, Limits& limits,
                const std::function<void(const CaseResult&)>& on_done) {
  std::list<CaseTimer> open;
  double room = static_cast<double>(available_memory()) / 4;  // for inputs kept between passes
  for (const BenchCase& bench_case : cases) {
    const bool fits = bench_case.job->footprint <= room;
    if (fits) room -= bench_case.job->footprint;
    open.emplace_back(catalog, bench_case, settings, fits);
  }
  for (int pass = 0; !open.empty(); ++pass) {
    Sides sides;
    sides.push_back(std::make_unique<WorkerGroup>(settings.own));
    if (settings.against) sides.push_back(std::make_unique<WorkerGroup>(*settings.against));
    limits.append(sides[0]->measure_limits());
    for (auto timer = open.begin(); timer != open.end();) {
      const bool ended = timer->visit(sides, pass);
      if (ended) on_done(timer->result());
      if (sides[0]->is_broken()) return;
      timer = ended ? open.erase(timer) : std::next(timer);
    }
  }
}

}  // namespace moe

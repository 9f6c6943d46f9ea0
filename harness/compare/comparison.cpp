#include "harness/compare/comparison.hpp"

#include <fmt/core.h>

#include "harness/compare/time_changes.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

// Smaller changes in the share of a bound are ordinary rounding.
constexpr double kLeastShareGrowth = 0.1;
constexpr double kLeastShareFactor = 1.5;

bool is_broken(Status status) {
  return (is_failure(status) && !has_passed(status)) || status == Status::kInvalid;
}

std::string why(const CaseResult& result) {
  const std::string& text =
      result.failures.empty() ? result.reason : result.failures.front().message;
  return text.empty() ? "" : ": " + text;
}

std::string status_text(const CaseResult& result) {
  return result.waived_status
             ? fmt::format("{} ({})", name_of(result.status), name_of(*result.waived_status))
             : std::string(name_of(result.status));
}

std::string status_change(const CaseResult& before, const CaseResult& now) {
  return fmt::format("was {}, now {}{}", status_text(before), status_text(now), why(now));
}

// A waiver that was written for wrong answers says nothing of crashes, unless it names them.
bool fails_worse(const CaseResult& before, const CaseResult& now) {
  const Status was = before.unwaived_status();
  return is_broken(was) && badness(now.unwaived_status()) > badness(was) &&
         now.waiver_statuses.empty();
}

// The first release recorded no sharing for a case, so the count of GPUs must agree too.
bool had_own_gpus(const Report& report, const CaseResult& result) {
  const std::optional<GpuInfo>& gpu = report.implementation.gpu;
  return gpu && !result.shares_gpu && !result.outputs.empty() &&
         (!result.hosts.empty() || result.world_size <= gpu->count);
}

class Comparer {
 public:
  Comparer(const Report& before, const Report& now, const CompareRules& rules)
      : before_(before), now_(now), rules_(rules) {}

  Comparison run() {
    compare_runs();
    std::unordered_map<std::string, size_t> unseen = before_.case_places();
    const std::vector<std::string> keys = now_.case_keys();
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto old = unseen.extract(keys[i]);
      old ? compare_case(keys[i], before_.cases[old.mapped()], now_.cases[i])
          : note_new(keys[i], now_.cases[i]);
    }
    for (const std::string& key : before_.case_keys()) {
      if (!unseen.contains(key)) continue;
      const Status status = before_.cases[unseen.at(key)].status;
      ++found_.missing_cases;
      found_.add(has_passed(status) ? Change::kRegression : Change::kOtherStatus, key,
                 fmt::format("was {}, now missing", name_of(status)));
    }
    found_.baseline_passes = std::ranges::count_if(before_.cases, has_passed, &CaseResult::status);
    check_waived_share();
    compare_times(before_, now_, timed_, rules_, found_);
    return std::move(found_);
  }

 private:
  void compare_runs() {
    for (const Report* report : {&before_, &now_}) {
      if (report->complete()) continue;
      found_.add(Change::kRegression, "",
                 fmt::format("{} is incomplete, with {} of {} cases", report->source,
                             report->cases.size(), report->selected));
    }
    if (before_.passed_nothing()) {
      found_.add(Change::kRegression, "",
                 fmt::format("nothing passed in {}, so it cannot be a baseline", before_.source));
    }
    if (now_.passed_nothing())
      found_.add(Change::kRegression, "", fmt::format("nothing passed in {}", now_.source));
    if (before_.implementation.gpu && (!now_.implementation.gpu || now_.implementation.simulated)) {
      found_.add_unless(
          rules_.allow_simulator, "--allow-simulator", "",
          fmt::format("the baseline ran on a real GPU, and the new report {}",
                      now_.implementation.simulated ? "in the simulator" : "on none"));
    }
    const Environment& old = before_.environment;
    const Environment& fresh = now_.environment;
    if (old.seed != fresh.seed) {
      found_.add(Change::kNote, "",
                 fmt::format("the seeds differ: {} and {}", old.seed, fresh.seed));
    }
    if (old.generator_version != fresh.generator_version) {
      found_.add(Change::kNote, "",
                 fmt::format("the generator versions differ: {} and {}", old.generator_version,
                             fresh.generator_version));
    }
  }

  // A kernel that always crashes may still pass the cases that launch nothing.
  void check_waived_share() {
    if (2 * waived_passes_ <= found_.baseline_passes || now_.passed_nothing()) return;
    found_.add(Change::kRegression, "",
               fmt::format("{} of the baseline's {} passing cases now fail under waivers",
                           waived_passes_, found_.baseline_passes));
  }

  void note_new(const std::string& key, const CaseResult& now) {
    found_.add(is_broken(now.status) ? Change::kRegression : Change::kNewCase, key,
               fmt::format("new, {}{}", name_of(now.status), why(now)));
  }

  void compare_statuses(const std::string& key, const CaseResult& before, const CaseResult& now) {
    if (now.status == Status::kUnexpectedPass) {
      found_.add(Change::kFix, key, status_change(before, now) + ": its waiver can go");
    } else if (has_passed(now.status)) {
      if (!has_passed(before.status)) found_.add(Change::kFix, key, status_change(before, now));
    } else if (fails_worse(before, now)) {
      const bool waived = now.status == Status::kExpectedFail;
      found_.add(
          Change::kRegression, key,
          status_change(before, now) + (waived ? "; its waiver's 'statuses' could allow it" : ""));
    } else if (now.status == Status::kExpectedFail) {
      if (before.status != now.status) {
        found_.add(Change::kWaived, key,
                   fmt::format("was {}, now waived: {}", name_of(before.status), now.waiver));
      }
    } else if (has_passed(before.status) || (is_broken(now.status) && !is_broken(before.status))) {
      found_.add(Change::kRegression, key, status_change(before, now));
    } else if (is_broken(now.status)) {
      found_.add(Change::kStillFailing, key, status_change(before, now));
    } else if (before.status != now.status) {
      found_.add(Change::kOtherStatus, key, status_change(before, now));
    }
  }

  void compare_placement(const std::string& key, const CaseResult& before, const CaseResult& now) {
    if (now.outputs.empty()) return;
    std::string loss;
    if (before.transport == "nccl" && now.transport != "nccl") {
      loss = fmt::format("the transport was nccl, and is now {}", now.transport);
    } else if (now.shares_gpu && had_own_gpus(before_, before)) {
      loss = "its ranks had a GPU each, and now share one";
    }
    if (loss.empty()) return;
    found_.add_unless(rules_.allow_transport_change, "--allow-transport-change", key, loss);
  }

  void compare_case(const std::string& key, const CaseResult& before, const CaseResult& now) {
    ++found_.common_cases;
    found_.kept_passes += has_passed(before.status) && has_passed(now.status) ? 1 : 0;
    waived_passes_ += has_passed(before.status) && now.status == Status::kExpectedFail ? 1 : 0;
    compare_statuses(key, before, now);
    compare_placement(key, before, now);
    if (before.has_comparable_time() && has_passed(now.status)) timed_.push_back({&before, &now});
    if (before.input_digest.empty() || now.input_digest.empty()) return;
    if (before.input_digest == now.input_digest) return compare_outputs(key, before, now);
    found_.add(rules_.same_inputs ? Change::kRegression : Change::kOtherInputs, key,
               fmt::format("its inputs differ: {} and {}", before.input_digest, now.input_digest));
  }

  // A failed case cannot vouch for any output, but equal bits in a passed one can.
  void compare_outputs(const std::string& key, const CaseResult& before, const CaseResult& now) {
    std::vector<std::string> legal;
    std::vector<std::string> wrong;
    const int passes = (has_passed(before.status) ? 1 : 0) + (has_passed(now.status) ? 1 : 0);
    for (const auto& [name, output] : now.outputs) {
      const auto old = before.outputs.find(name);
      if (old == before.outputs.end()) continue;
      if (old->second.digest == output.digest && passes > 0) {
        ++found_.outputs.identical;
        continue;
      }
      (passes == 2 ? legal : wrong).push_back(name);
    }
    found_.outputs.legal += legal.size();
    found_.outputs.wrong += wrong.size();
    if (!legal.empty()) found_.add(Change::kLegalDifference, key, join(legal, ", "));
    if (!wrong.empty()) {
      const char* side = passes == 0              ? "both"
                         : has_passed(now.status) ? "the baseline"
                                                  : "the new report";
      found_.add(Change::kWrongOutput, key, fmt::format("{}, in {}", join(wrong, ", "), side));
    }
    if (passes == 2) compare_shares(key, before, now);
  }

  void compare_shares(const std::string& key, const CaseResult& before, const CaseResult& now) {
    for (const auto& [name, output] : now.outputs) {
      const auto old = before.outputs.find(name);
      if (old == before.outputs.end() || !old->second.bound_share || !output.bound_share) continue;
      const double was = *old->second.bound_share;
      if (*output.bound_share < std::max(was + kLeastShareGrowth, was * kLeastShareFactor))
        continue;
      found_.add(Change::kBoundGrowth, key,
                 fmt::format("'{}' used {:.0f}% of its bound, and now {:.0f}%", name, 100 * was,
                             100 * *output.bound_share));
    }
  }

  const Report& before_;
  const Report& now_;
  const CompareRules& rules_;
  Comparison found_;
  size_t waived_passes_ = 0;
  std::vector<TimedPair> timed_;  // in the baseline
};

}  // namespace

void Comparison::add_unless(bool allowed, const char* flag, std::string name,
                            const std::string& detail) {
  add(allowed ? Change::kNote : Change::kRegression, std::move(name),
      fmt::format("{}; {} {} it", detail, flag, allowed ? "allowed" : "would allow"));
}

Comparison compare_reports(const Report& before, const Report& now, const CompareRules& rules) {
  return Comparer(before, now, rules).run();
}

}  // namespace moe

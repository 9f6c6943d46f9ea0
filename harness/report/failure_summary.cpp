#include "harness/report/failure_summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "harness/core/text.hpp"

namespace moe {
namespace {

struct Tally {
  size_t judged = 0;
  size_t failed = 0;

  void add(bool has_failed) {
    ++judged;
    failed += has_failed ? 1 : 0;
  }
};

struct OperationTally {
  Tally all;
  std::map<std::string, Tally> by_setting;
};

}  // namespace

std::vector<std::string> what_failures_share(const Report& report) {
  std::map<std::string, OperationTally> operations;
  for (const CaseResult& result : report.cases) {
    const bool failed = !has_passed(result.status) && is_failure(result.status);
    if (!failed && !has_passed(result.status)) continue;
    OperationTally& operation = operations[result.operation];
    operation.all.add(failed);
    // The name leaves out defaults, which failures would mostly share by chance.
    for (const std::string& setting : split(result.name.substr(result.name.rfind('/') + 1), ',')) {
      if (setting.find('=') != std::string::npos) operation.by_setting[setting].add(failed);
    }
  }
  std::vector<std::string> lines;
  for (const auto& [name, operation] : operations) {
    std::vector<std::string> shared;
    for (const auto& [setting, tally] : operation.by_setting) {
      if (tally.failed == operation.all.failed && tally.judged < operation.all.judged) {
        shared.push_back(setting);
      }
    }
    if (operation.all.failed < 2 || shared.empty()) continue;
    lines.push_back(fmt::format("All {} failures of {} have {}", operation.all.failed, name,
                                fmt::join(shared, ", ")));
  }
  return lines;
}

}  // namespace moe

#include "harness/report/result.hpp"

#include <algorithm>

namespace moe {

bool is_failure(Status status) {
  return status == Status::kFail || status == Status::kCrash || status == Status::kTimeout ||
         status == Status::kUnexpectedPass;
}

StatusCounts Report::counts() const {
  StatusCounts counts{};
  for (const CaseResult& result : cases) ++counts[static_cast<size_t>(result.status)];
  return counts;
}

bool Report::judged_nothing() const {
  return std::ranges::all_of(cases, [](const CaseResult& result) {
    return result.status == Status::kUnsupported || result.status == Status::kSkipped;
  });
}

ExitCode Report::exit_code() const {
  if (std::ranges::count(cases, Status::kInvalid, &CaseResult::status) > 0) return kExitBadInput;
  if (std::ranges::any_of(cases, is_failure, &CaseResult::status)) return kExitFailed;
  return judged_nothing() ? kExitBadInput : kExitOk;
}

}  // namespace moe

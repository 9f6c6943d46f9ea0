#include "harness/supervisor/second_call.hpp"

#include "harness/core/errors.hpp"

namespace moe {
namespace {

GroupOutcome call_and_judge(const Operation& operation, CaseData data, const Executor& execute,
                            Reuse reuse) {
  for (RankData& rank : data.ranks) rank.outputs.clear();
  GroupOutcome outcome = execute(operation, data, reuse);
  if (outcome.outputs.empty()) return outcome;
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    data.ranks[rank].outputs = std::move(outcome.outputs[rank]);
  }
  operation.judge(data, outcome.verdict);
  if (outcome.status == Status::kPass && !outcome.verdict.passed()) outcome.status = Status::kFail;
  return outcome;
}

// The first thing that went wrong, as a breach of this rule.
Failure as_second_call_failure(const GroupOutcome& outcome) {
  Failure failure;
  if (!outcome.verdict.passed()) {
    failure = outcome.verdict.failures().front();
    failure.message = fmt::format(": {} ({})", failure.message, failure.rule);
  }
  failure.rule = kSecondCallRule;
  failure.message =
      "inputs that pass in a first call must pass after another call in the same buffers and "
      "workspace" +
      failure.message;
  return failure;
}

void blame(const GroupOutcome& outcome, std::string_view when, CaseResult& result) {
  result.status = outcome.status;
  result.log = outcome.log;
  if (!outcome.reason.empty()) result.reason = fmt::format("{}: {}", when, outcome.reason);
}

}  // namespace

void check_second_call(const Operation& operation, const Job& job, const CaseData& first,
                       const Executor& execute, Verdict& verdict, CaseResult& result) {
  try {
    const CaseData inputs = job.load_fresh ? job.load_fresh() : first;
    const GroupOutcome second = call_and_judge(operation, inputs, execute, Reuse::kBuffers);
    // A case whose second call could not be made has not been shown to pass.
    if (second.status == Status::kSkipped) return blame(second, "in the second call", result);
    if (!is_failure(second.status)) return;

    // State is to blame only if the same inputs pass in new processes.
    GroupOutcome alone;
    if (job.load_fresh) alone = call_and_judge(operation, inputs, execute, Reuse::kNothing);
    if (alone.status != Status::kPass) {
      const GroupOutcome& failed = is_failure(alone.status) ? alone : second;
      blame(failed, "on the second set of inputs", result);
      for (Failure failure : failed.verdict.failures()) {
        failure.message.insert(0, "on the second set of inputs: ");
        verdict.add(failure);
      }
    } else {
      blame(second, "in the second call", result);
      verdict.add(as_second_call_failure(second));
    }
  } catch (const InputError&) {
    return;  // the other values happen to break the contract, which the case's own do not
  }
}

}  // namespace moe

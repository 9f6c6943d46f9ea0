#include "harness/supervisor/pipeline.hpp"

#include <filesystem>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"
#include "harness/supervisor/second_call.hpp"
#include "harness/worker/execution.hpp"

namespace moe {
namespace {

const Operation& describe_case(const Catalog& catalog, const Job& job, CaseData& data,
                               CaseResult& result) {
  const Suite& suite = catalog.suite_of(data.operation, result.name);
  const Operation& operation = find_operation(suite, data.operation);
  result.operation = operation.name;
  result.suite = suite.name;
  result.world_size = std::ssize(data.ranks);
  if (!job.generated) {
    validate_inputs(operation, data);
    result.parameters = data.attributes;
  }
  result.input_digest = data.input_digest();
  return operation;
}

void record_outputs(const CaseData& data, const Verdict& verdict, CaseResult& result) {
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    for (const auto& [name, tensor] : data.ranks[rank].outputs) {
      // One digest an output, over all ranks.
      OutputRecord& record = result.outputs[name];
      record.dtype = info(tensor.dtype()).name;
      record.digest = record.digest.empty()
                          ? digest(tensor)
                          : fmt::format("{:016x}", hash_text(record.digest + digest(tensor)));
      const auto share = verdict.shares().find(name);
      if (share != verdict.shares().end()) record.bound_share = share->second;
    }
  }
}

// Only a hint beside other failures: an output that is wholly free may stay unwritten.
void point_out_unwritten(const CaseData& data, Verdict& verdict) {
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const std::vector<std::string> names = unwritten_outputs(data.ranks[rank].outputs);
    if (names.empty()) continue;
    verdict.fail("outputs_written", [&](Failure& failure) {
      failure.message = "nothing was written to: " + join(names, ", ");
      if (data.ranks.size() > 1) failure.where = {{"rank", rank}};
    });
  }
}

// Returns whether there are outputs to judge.
bool run_implementation(const Operation& operation, const Job& job, const Executor& execute,
                        CaseData& data, Verdict& verdict, CaseResult& result) {
  for (RankData& rank : data.ranks) rank.outputs.clear();
  GroupOutcome outcome = execute(operation, data, Reuse::kWorkers);
  result.transport = kTransportNames[static_cast<size_t>(outcome.transport)];
  result.hosts = outcome.hosts;
  result.shares_gpu = outcome.shares_gpu;
  result.status = outcome.status;
  result.reason = outcome.reason;
  result.log = outcome.log;
  verdict = outcome.verdict;
  if (outcome.outputs.empty()) return false;
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    data.ranks[rank].outputs = std::move(outcome.outputs[rank]);
  }
  if (!job.save_to.empty()) {
    data.notes["source"] = job.saved_source;
    write_case_file(job.save_to, data);
  }
  return true;
}

void compare_with_baseline(const Operation& operation, const CaseData& data,
                           const Executor& execute, Verdict& verdict, CaseResult& result) {
  std::optional<CaseData> baseline =
      operation.baseline != nullptr ? operation.baseline(data) : std::nullopt;
  if (!baseline) return;
  GroupOutcome outcome = execute(operation, *baseline, Reuse::kWorkers);
  result.compared_with_baseline = !outcome.outputs.empty();
  outcome.verdict.extend_messages(", in the baseline run");
  verdict.merge(outcome.verdict);
  if (is_failure(outcome.status) && !is_failure(result.status)) {
    result.status = outcome.status;
    result.log = outcome.log;
    if (!outcome.reason.empty()) result.reason = "in the baseline run: " + outcome.reason;
  }
  for (size_t rank = 0; rank < outcome.outputs.size(); ++rank) {
    baseline->ranks[rank].outputs = std::move(outcome.outputs[rank]);
  }
  if (*result.compared_with_baseline) operation.judge_against(data, *baseline, verdict);
}

void run_stages(const Catalog& catalog, const Job& job, const Executor& execute,
                CaseResult& result) {
  CaseData data = job.load();
  if (const auto named = data.notes.find("case");
      named != data.notes.end() && !named->second.empty()) {
    result.name = named->second;
  }
  const Operation& operation = describe_case(catalog, job, data, result);
  Verdict verdict;
  if (!execute) {
    const auto is_bare = [](const RankData& rank) { return rank.outputs.empty(); };
    if (!result.file.empty() && std::ranges::all_of(data.ranks, is_bare)) {
      bad_input("the file has no outputs to judge; `replay` runs an implementation on its inputs");
    }
    validate_outputs(operation, data);
    operation.judge(data, verdict);
  } else if (run_implementation(operation, job, execute, data, verdict, result)) {
    operation.judge(data, verdict);
    if (!verdict.passed()) {
      point_out_unwritten(data, verdict);
    } else if (job.gets_second_call) {
      check_second_call(operation, job, data, execute, verdict, result);
    }
    compare_with_baseline(operation, data, execute, verdict, result);
  }
  record_outputs(data, verdict, result);
  result.failures = verdict.failures();
  if (result.status == Status::kPass && !verdict.passed()) result.status = Status::kFail;
}

}  // namespace

Executor executor_of(WorkerGroup& workers) {
  return [&workers](const Operation& operation, const CaseData& data, Reuse reuse) {
    if (reuse == Reuse::kBuffers) return workers.rerun(operation, data);
    if (reuse == Reuse::kNothing) workers.replace_workers();
    return workers.run(operation, data);
  };
}

Job job_for(const GridCase& grid_case, uint64_t seed) {
  Job job;
  job.generated = true;
  job.blank.name = grid_case.name;
  job.blank.suite = grid_case.suite->name;
  job.blank.operation = grid_case.operation->name;
  job.blank.parameters = grid_case.axes;
  job.footprint = grid_case.operation->footprint(grid_case.axes);
  job.load = [grid_case, seed] { return grid_case.generate(seed); };
  job.timed = grid_case.timed;
  job.load_fresh = [grid_case, seed] { return grid_case.generate(seed, 1); };
  return job;
}

Job job_for(const CaseFilePath& file) {
  Job job;
  job.blank.name = job.blank.file = file.path;
  std::error_code unreadable;
  const auto bytes = std::filesystem::file_size(file.path, unreadable);
  job.footprint = unreadable ? 0 : static_cast<double>(bytes);
  job.load = [path = file.path] { return read_case_file(path); };
  return job;
}

CaseResult process(const Catalog& catalog, const Job& job, const Executor& execute) {
  CaseResult result = job.blank;
  const auto start = Clock::now();
  const auto end_as = [&](Status status, std::string reason) {
    result.status = status;
    result.reason = std::move(reason);
  };
  try {
    run_stages(catalog, job, execute, result);
  } catch (const InputError& error) {
    end_as(Status::kInvalid,
           fmt::format("{}: {}", result.file.empty() ? result.name : result.file, error.what()));
  } catch (const MachineError& error) {
    end_as(Status::kSkipped, error.what());
  } catch (const std::bad_alloc&) {
    end_as(Status::kSkipped, "not enough memory");
  }
  if (result.status == Status::kPass) result.log.clear();
  result.seconds = seconds_since(start);
  return result;
}

}  // namespace moe

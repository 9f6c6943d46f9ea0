#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "harness/exec/worker_process.hpp"

namespace moe {

// What running a case on all its ranks came to. `pass` means that it ran.
struct GroupOutcome {
  Status status = Status::kPass;
  std::string reason;
  Verdict verdict;
  std::vector<Tensors> outputs;  // a rank each; empty unless every rank finished
  std::string log;
};

// Starts one worker and returns its greeting, with `error` set if it could not give one.
Greeting probe(const WorkerOptions& options);

// A persistent worker a rank, started when first needed and replaced after any doubt. A crash or
// a hang therefore costs one case.
class WorkerGroup {
 public:
  WorkerGroup(WorkerOptions options, double timeout_seconds);
  WorkerGroup(const WorkerGroup&) = delete;
  WorkerGroup& operator=(const WorkerGroup&) = delete;
  ~WorkerGroup();

  GroupOutcome run(const Operation& operation, const CaseData& data);

 private:
  void start_workers(size_t count);
  void exchange(const Operation& operation, const CaseData& data, GroupOutcome& result);

  WorkerOptions options_;
  double timeout_seconds_;
  std::vector<std::unique_ptr<WorkerProcess>> workers_;
};

}  // namespace moe

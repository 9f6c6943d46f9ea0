#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "harness/exec/worker_pool.hpp"

namespace moe {

// What running a case on all its ranks came to. `pass` means that it ran.
struct GroupOutcome {
  Status status = Status::kPass;
  Transport transport = Transport::kNone;
  std::string reason;
  Verdict verdict;
  std::vector<Tensors> outputs;  // a rank each; empty unless every rank finished
  std::string log;
  std::vector<std::string> hosts;  // of each rank, under an MPI launch
  bool shares_gpu = false;
  RoundResult timed;  // of a round: each sample is the slowest rank's
};

struct GroupSettings {
  WorkerOptions worker;
  double timeout_seconds = 0;
  Transport staged = Transport::kLocal;  // for the cases that NCCL does not take
  size_t gpus_for_nccl = 0;              // it takes those with no more ranks than this
  bool always_nccl = false;              // or all, with ranks sharing GPUs
  size_t gpus = 0;                       // ranks from this one on share a GPU; 0 if none is used
  bool one_host = true;
  WorkerPool* pool = nullptr;  // null for workers of the group's own, on this machine
};

// Starts one worker and returns its greeting, with `error` set if it could not give one.
Greeting probe(const WorkerOptions& options);

// A persistent worker a rank, started when first needed and replaced after any doubt. A crash or
// a hang therefore costs one case.
class WorkerGroup {
 public:
  explicit WorkerGroup(GroupSettings settings);
  WorkerGroup(const WorkerGroup&) = delete;
  WorkerGroup& operator=(const WorkerGroup&) = delete;
  ~WorkerGroup();

  // If every rank finishes, the case stays staged, so that `rerun` may follow.
  GroupOutcome run(const Operation& operation, const CaseData& data);
  // The next case then meets nothing that earlier calls left in a process.
  void replace_workers() { stop_workers(true); }

  // For timing: a case is staged, gets rounds, and ends with a rerun on other inputs or without.
  // After any outcome but `pass`, it is no longer staged.
  GroupOutcome stage(const Operation& operation, const CaseData& data);
  GroupOutcome time(const RoundRequest& request);
  GroupOutcome rerun(const Operation& operation, const CaseData& fresh);
  void unstage();
  Limits measure_limits();

  bool is_broken() const { return pool_.is_broken(); }

 private:
  Wiring wiring_for(const Operation& operation, const CaseData& data) const;
  void start_workers(size_t count);
  void stop_workers(bool gently);
  template <class Step>
  GroupOutcome supervise(Step step);
  void prepare(const Operation& operation, const CaseData& data, GroupOutcome& result);
  void cancel(const std::vector<size_t>& ranks);
  void carry_out(std::vector<Message> orders, GroupOutcome& result);

  GroupSettings settings_;
  LocalPool own_pool_;
  WorkerPool& pool_;
  size_t running_ = 0;
  bool sharing_gpus_ = false;

  // Of the current case.
  Wiring wiring_;
  size_t world_size_ = 1;
  RandomStream turns_{0};
  bool staged_ = false;
  bool intact_ = false;
};

}  // namespace moe

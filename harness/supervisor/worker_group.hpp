#pragma once

#include <optional>
#include <set>
#include <vector>

#include "harness/supervisor/worker_set.hpp"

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
  void replace_workers();

  // For timing: a case is staged, gets rounds, and ends with a rerun on other inputs or without.
  // After any outcome but `pass`, it is no longer staged.
  GroupOutcome stage(const Operation& operation, const CaseData& data);
  GroupOutcome time(const RoundRequest& request);
  GroupOutcome rerun(const Operation& operation, const CaseData& fresh);
  void unstage();
  Limits measure_limits();

  // Makes a trial communicator. Throws a machine error if NCCL cannot.
  void require_nccl(size_t ranks);

  // New workers must leave this much memory to the next case's tensors.
  void reserve(double tensor_bytes) {
    tensor_bytes_ = tensor_bytes;
    missing_workers_ = 0;
  }
  // How many workers have not fitted since then.
  size_t missing_workers() const { return missing_workers_; }

  size_t size() const { return workers_.size(); }
  bool is_broken() const { return workers_.pool().is_broken(); }

 private:
  enum class Purpose : uint8_t { kJudging, kTiming };

  Wiring wiring_for(const Operation& operation, const CaseData& data) const;
  void stop_workers(bool gently);
  template <class Step>
  GroupOutcome supervise(Step step);
  void prepare(const Operation& operation, const CaseData& data, Purpose purpose,
               GroupOutcome& result);
  bool prepare_ranks(const Operation& operation, const CaseData& data, size_t count,
                     GroupOutcome& result);
  bool first_rank_accepts(const Operation& operation, const CaseData& data, GroupOutcome& result);
  bool start_ranks(GroupOutcome& result);
  std::optional<std::string> connect();
  void cancel(const std::vector<size_t>& ranks);
  void carry_out(std::vector<Message> orders, GroupOutcome& result);

  GroupSettings settings_;
  WorkerSet workers_;
  double tensor_bytes_ = 0;
  size_t missing_workers_ = 0;

  // Of the running workers' NCCL, which reads only once in a process whether GPUs may be shared.
  std::optional<bool> nccl_shares_gpus_;
  std::set<size_t> nccl_world_sizes_;  // that have a communicator

  // Of the current case.
  Wiring wiring_;
  size_t world_size_ = 1;
  RandomStream turns_{0};
  bool staged_ = false;
  bool intact_ = false;
};

}  // namespace moe

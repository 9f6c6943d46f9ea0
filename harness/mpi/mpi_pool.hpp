// Under mpirun or srun, process 0 is the supervisor, and each worker is a child of the process that
// its options name. The other processes only relay, so a plug-in's crash costs one case here too.
#pragma once

#include <set>

#include "harness/mpi/launch.hpp"
#include "harness/supervisor/worker_pool.hpp"

namespace moe {

class MpiPool final : public WorkerPool {
 public:
  explicit MpiPool(Launch& launch) : launch_(launch) {}
  MpiPool(const MpiPool&) = delete;
  MpiPool& operator=(const MpiPool&) = delete;
  ~MpiPool() override;  // ends the relays

  void start(size_t rank, WorkerOptions options) override;
  void send(size_t rank, const Message& message) override;
  std::optional<WorkerEvent> next_event(double wait_seconds) override;
  std::vector<WorkerEvent> stop_all(bool gracefully) override;
  bool is_broken() const override { return !silent_.empty(); }

  const Launch& launch() const { return launch_; }
  // The processes that did not answer when last asked.
  const std::set<int>& silent_processes() const { return silent_; }

 private:
  Launch& launch_;
  LocalPool own_workers_;
  std::map<size_t, int> process_of_;  // by rank
  std::set<int> silent_;
};

// The main of every process but the first.
int serve_as_relay(Launch& launch);

}  // namespace moe

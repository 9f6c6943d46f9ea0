#pragma once

#include <string>
#include <vector>

namespace moe {

// A process that can start workers: the supervisor, or one of an MPI launch.
struct ProcessInfo {
  std::string host;
  std::vector<std::string> gpus;  // the UUIDs of those that it sees, by ordinal
};

// Where each rank's worker runs. Ranks go round-robin over the hosts, and within a host over its
// GPUs, or over its processes if it has none. No GPU gets a second rank until all have one.
class Placement {
 public:
  struct Site {
    int process = 0;
    int device = 0;  // modulo the number of GPUs, the ordinal; without GPUs, the local rank
    size_t host = 0;
  };

  explicit Placement(const std::vector<ProcessInfo>& processes = std::vector<ProcessInfo>(1));

  Site site_of(size_t rank) const;
  const std::vector<std::string>& hosts() const { return hosts_; }
  size_t gpus() const { return has_gpus_ ? sites_.size() : 0; }  // distinct ones, on all hosts
  bool shares_gpu(size_t world_size) const { return has_gpus_ && world_size > gpus(); }

 private:
  std::vector<std::string> hosts_;
  std::vector<Site> sites_;
  std::vector<int> device_steps_;  // by site: how much `device` grows from one rank to the next
  bool has_gpus_;
};

}  // namespace moe

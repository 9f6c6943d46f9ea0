#pragma once

#include <optional>

#include "harness/supervisor/group_settings.hpp"

namespace moe {

// The running workers of ranks 0 to size() - 1. More are started only while they fit in memory,
// judging by what those before them took.
class WorkerSet {
 public:
  struct Shortage {
    size_t workers;  // that do not fit
    std::string reason;
  };

  explicit WorkerSet(const GroupSettings& settings) : settings_(settings) {}

  WorkerPool& pool() const { return pool_; }
  size_t size() const { return size_; }

  // Leaves `tensor_bytes` free on the supervisor's host. After a shortage the workers can go on;
  // after a machine error they must be stopped.
  std::optional<Shortage> grow(size_t count, double tensor_bytes = 0);
  void stop(bool gracefully);

 private:
  void start_up_to(size_t end, size_t count);
  std::vector<FreeMemory> ask_free_memory() const;
  std::optional<Shortage> find_shortage(const std::vector<FreeMemory>& free, size_t count,
                                        double tensor_bytes) const;

  const GroupSettings& settings_;
  LocalPool own_pool_;
  WorkerPool& pool_ = settings_.pool != nullptr ? *settings_.pool : own_pool_;
  size_t size_ = 0;
  double host_bytes_ = 0;  // of memory, that one worker takes
  double gpu_bytes_ = 0;   // the same on a GPU; 0 until two workers have shared one
};

}  // namespace moe

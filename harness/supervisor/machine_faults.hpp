#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

namespace moe {

// What has gone wrong with the machine during a run, as against the implementation. All of the
// run's worker groups share one.
class MachineFaults {
 public:
  struct NcclFailure {
    size_t ranks;
    std::string reason;
  };

  // For a fault that kept a case from running when it should have. The run must not exit with 0.
  void record(const std::string& reason) {
    const std::lock_guard lock(mutex_);
    if (!first_) first_ = reason;
  }

  std::optional<std::string> first() const {
    const std::lock_guard lock(mutex_);
    return first_;
  }

  // NCCL is not tried again on that many ranks, or on more.
  void record_nccl(const NcclFailure& failure) {
    const std::lock_guard lock(mutex_);
    if (!nccl_ || failure.ranks < nccl_->ranks) nccl_ = failure;
  }

  std::optional<std::string> nccl_failure(size_t ranks = SIZE_MAX) const {
    const std::lock_guard lock(mutex_);
    return nccl_ && nccl_->ranks <= ranks ? std::optional(nccl_->reason) : std::nullopt;
  }

 private:
  mutable std::mutex mutex_;
  std::optional<std::string> first_;
  std::optional<NcclFailure> nccl_;
};

}  // namespace moe

#pragma once

#include <algorithm>
#include <memory>

#include "harness/supervisor/machine_faults.hpp"
#include "harness/supervisor/placement.hpp"
#include "harness/supervisor/worker_pool.hpp"

namespace moe {

// Workers for this many ranks are cheap enough to start unasked, and to keep for every job.
inline constexpr size_t kFewRanks = 8;

// For a worker to start, or for a framework's ranks to meet. A first CUDA context can be slow.
inline double startup_seconds(double timeout_seconds) { return std::max(timeout_seconds, 120.0); }

// For a plug-in's library to load, or for NCCL to make a communicator.
inline double loading_seconds(double timeout_seconds) { return timeout_seconds + 10; }

struct GroupSettings {
  WorkerOptions worker;
  double timeout_seconds = 0;
  Placement placement;
  Transport staged = Transport::kLocal;  // for the cases that NCCL does not take
  bool has_nccl = false;                 // it takes those with a GPU for each rank
  bool always_nccl = false;              // or all, with ranks sharing GPUs
  bool one_host = true;
  WorkerPool* pool = nullptr;  // null for workers of the group's own, on this machine
  std::shared_ptr<MachineFaults> faults = std::make_shared<MachineFaults>();
};

}  // namespace moe

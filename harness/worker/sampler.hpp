// The worker's side of timing.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "harness/protocol/task.hpp"
#include "harness/worker/device.hpp"

namespace moe {

// Something to time.
struct Workload {
  std::function<void()> enqueue;  // one call
  std::function<void()> wait;
  bool waits_inside = false;  // a call waits for the device, so calls cannot be queued ahead
  // Set if it communicates on a device: enqueues a barrier among the ranks.
  std::function<void()> barrier = nullptr;
};

// Times a workload on a device, with the host's launch overhead kept out where that is possible.
class Sampler {
 public:
  explicit Sampler(const Device& device) : device_(device), timer_(device.runtime().timer) {}
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  ~Sampler();

  // One untimed sample, and then those asked for. Every round must be of the same workload.
  // Throws a machine error if a capture fails; the process must then be replaced.
  RoundResult run_round(const Workload& work, const RoundRequest& request);

  // Makes one call in the way that the samples did.
  void replay(const Workload& work);

 private:
  void* graph_of(const Workload& work, int calls);
  void* capture(const Workload& work, int calls) const;
  void flush_cache();
  struct Sample {
    double seconds;       // of all the request's calls
    double host_seconds;  // to enqueue them
    bool queued_ahead;    // whether the device still had work when the host was done
  };
  Sample sample(const Workload& work, const RoundRequest& request, void* graph,
                double delay_seconds);
  WorkCount work_so_far() const;

  const Device& device_;
  const moe_timer* timer_;
  std::map<int, void*> graphs_;  // by their calls; null if the runtime makes none
  std::unique_ptr<GuardedBuffer> flush_buffer_;
  uint8_t flushes_ = 0;
};

// Empty if the device's runtime offers no way to measure them.
Limits measure_limits(const Device& device);

}  // namespace moe

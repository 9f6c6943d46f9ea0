#include "harness/exec/runner.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/parallel.hpp"
#include "harness/exec/machine.hpp"

namespace moe {
namespace {

// A tensor can exist at once in the supervisor, in shared memory, in the worker and on a
// simulated device.
constexpr double kCopiesOfEachTensor = 4;

class Runner {
 public:
  Runner(const Catalog& catalog, const std::vector<Job>& jobs, const RunSettings& settings,
         const std::function<void(CaseResult)>& on_result)
      : catalog_(catalog),
        jobs_(jobs),
        settings_(settings),
        on_result_(on_result),
        slots_(jobs.size()) {}

  void run() {
    {
      std::vector<std::jthread> threads;
      const size_t count = std::min(static_cast<size_t>(settings_.threads), jobs_.size());
      while (threads.size() < count) threads.emplace_back([this] { work(); });
    }
    for (; shown_ < slots_.size(); ++shown_) show(shown_);
  }

 private:
  void show(size_t index) {
    if (std::optional<CaseResult>& slot = slots_[index]) on_result_(std::move(*slot));
  }

  double memory_needed(size_t index) const {
    return jobs_[index].footprint * (settings_.workers ? kCopiesOfEachTensor : 1);
  }

  void work() {
    std::optional<WorkerGroup> workers;
    if (settings_.workers) workers.emplace(*settings_.workers);
    while (const std::optional<size_t> index = claim()) {
      finish(*index, attempt(*index, workers ? &*workers : nullptr));
      if (workers && workers->is_broken()) return;
    }
  }

  std::optional<CaseResult> attempt(size_t index, WorkerGroup* workers) const {
    const BusyCore core;
    CaseResult unrun = jobs_[index].blank;
    if (memory_needed(index) > memory_) {
      unrun.status = Status::kSkipped;
      unrun.reason = fmt::format("it needs about {:.1f} GiB of memory, and {:.1f} GiB is free",
                                 memory_needed(index) / 0x1p30, memory_ / 0x1p30);
      return unrun;
    }
    try {
      return process(catalog_, jobs_[index], workers);
    } catch (const Interrupted&) {
      return std::nullopt;
    } catch (const std::exception& error) {
      unrun.status = Status::kCrash;
      unrun.reason = fmt::format("an error inside moe-conform: {}", error.what());
      return unrun;
    }
  }

  std::optional<size_t> claim() {
    std::unique_lock lock(mutex_);
    memory_freed_.wait(lock, [&] {
      return next_ == jobs_.size() || running_ == 0 || in_use_ + memory_needed(next_) <= memory_;
    });
    if (next_ == jobs_.size() || interrupt_signal() != 0) return std::nullopt;
    in_use_ += memory_needed(next_);
    ++running_;
    return next_++;
  }

  void finish(size_t index, std::optional<CaseResult> result) {
    const std::lock_guard lock(mutex_);
    in_use_ -= memory_needed(index);
    --running_;
    slots_[index] = std::move(result);
    for (; shown_ < slots_.size() && slots_[shown_]; ++shown_) show(shown_);
    memory_freed_.notify_all();
  }

  const Catalog& catalog_;
  const std::vector<Job>& jobs_;
  const RunSettings& settings_;
  const std::function<void(CaseResult)>& on_result_;
  const double memory_ = static_cast<double>(available_memory());

  std::mutex mutex_;
  std::condition_variable memory_freed_;
  std::vector<std::optional<CaseResult>> slots_;
  size_t next_ = 0;
  size_t shown_ = 0;
  size_t running_ = 0;
  double in_use_ = 0;
};

}  // namespace

void run_jobs(const Catalog& catalog, const std::vector<Job>& jobs, const RunSettings& settings,
              const std::function<void(CaseResult)>& on_result) {
  Runner(catalog, jobs, settings, on_result).run();
}

}  // namespace moe

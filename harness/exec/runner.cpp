#include "harness/exec/runner.hpp"

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/parallel.hpp"
#include "harness/exec/machine.hpp"
#include "harness/explore/shrink.hpp"

namespace moe {
namespace {

// A tensor can exist at once in the supervisor (for each of two calls), in shared memory, in the
// worker and on a simulated device.
constexpr double kCopiesOfEachTensor = 5;

class Runner {
 public:
  Runner(const Catalog& catalog, const std::function<std::optional<Job>()>& next_job,
         const RunSettings& settings, const std::function<void(CaseResult)>& on_result)
      : catalog_(catalog),
        next_job_(next_job),
        settings_(settings),
        on_result_(on_result),
        next_(next_job()) {}

  void run() {
    {
      std::vector<std::jthread> threads;
      while (std::ssize(threads) < settings_.threads) threads.emplace_back([this] { work(); });
    }
    for (auto& entry : finished_) on_result_(std::move(entry.second));
  }

 private:
  struct Claim {
    size_t place;
    Job job;
  };

  double memory_needed(const Job& job) const {
    return job.footprint * (settings_.workers ? kCopiesOfEachTensor : 1);
  }

  void work() {
    std::optional<WorkerGroup> workers;
    if (settings_.workers) workers.emplace(*settings_.workers);
    const Executor execute = workers ? executor_of(*workers) : nullptr;
    while (const std::optional<Claim> claimed = claim()) {
      finish(*claimed, attempt(claimed->job, execute));
      if (workers && workers->is_broken()) return;
    }
  }

  std::optional<CaseResult> attempt(const Job& job, const Executor& execute) const {
    const BusyCore core;
    CaseResult unrun = job.blank;
    if (memory_needed(job) > memory_) {
      unrun.status = Status::kSkipped;
      unrun.reason = fmt::format("it needs about {:.1f} GiB of memory, and {:.1f} GiB is free",
                                 memory_needed(job) / 0x1p30, memory_ / 0x1p30);
      return unrun;
    }
    try {
      CaseResult result = process(catalog_, job, execute);
      if (is_failure(result.status) && !job.shrink_to.empty()) {
        result.shrunk = shrink(catalog_, job, result, execute, settings_.shrink_seconds);
      }
      return result;
    } catch (const Interrupted&) {
      return std::nullopt;
    } catch (const std::exception& error) {
      unrun.status = Status::kCrash;
      unrun.reason = fmt::format("an error inside moe-conform: {}", error.what());
      return unrun;
    }
  }

  std::optional<Claim> claim() {
    std::unique_lock lock(mutex_);
    memory_freed_.wait(lock, [&] {
      return !next_ || running_ == 0 || in_use_ + memory_needed(*next_) <= memory_;
    });
    if (!next_ || interrupt_signal() != 0) return std::nullopt;
    in_use_ += memory_needed(*next_);
    ++running_;
    return Claim{claimed_++, *std::exchange(next_, next_job_())};
  }

  void finish(const Claim& claimed, std::optional<CaseResult> result) {
    const std::lock_guard lock(mutex_);
    in_use_ -= memory_needed(claimed.job);
    --running_;
    if (result) finished_.emplace(claimed.place, std::move(*result));
    for (; finished_.contains(shown_); ++shown_) {
      on_result_(std::move(finished_.extract(shown_).mapped()));
    }
    memory_freed_.notify_all();
  }

  const Catalog& catalog_;
  const std::function<std::optional<Job>()>& next_job_;
  const RunSettings& settings_;
  const std::function<void(CaseResult)>& on_result_;
  const double memory_ = static_cast<double>(available_memory());

  std::mutex mutex_;
  std::condition_variable memory_freed_;
  std::optional<Job> next_;
  std::map<size_t, CaseResult> finished_;  // until those before them are
  size_t claimed_ = 0;
  size_t shown_ = 0;
  size_t running_ = 0;
  double in_use_ = 0;
};

}  // namespace

void run_jobs(const Catalog& catalog, const std::function<std::optional<Job>()>& next_job,
              const RunSettings& settings, const std::function<void(CaseResult)>& on_result) {
  Runner(catalog, next_job, settings, on_result).run();
}

void run_jobs(const Catalog& catalog, const std::vector<Job>& jobs, const RunSettings& settings,
              const std::function<void(CaseResult)>& on_result) {
  auto next = jobs.begin();
  run_jobs(
      catalog, [&] { return next != jobs.end() ? std::optional(*next++) : std::nullopt; }, settings,
      on_result);
}

}  // namespace moe

#include "harness/bench/sampler.hpp"

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <cstring>

#include "harness/core/statistics.hpp"
#include "harness/exec/deadline.hpp"

namespace moe {
namespace {

constexpr double kLeastDelaySeconds = 50e-6;
constexpr double kMostDelaySeconds = 0.05;
constexpr double kLeastMicroseconds =
    1e-4;  // a clock may not tick during a call, but ratios must exist

size_t cache_bytes(const Device& device) {
  if (device.info().cache_bytes > 0) return device.info().cache_bytes;
  return std::max<long>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1L << 20U);
}

class CpuTimeReporter : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context&) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    seconds = runs.front().cpu_accumulated_time;
  }

  double seconds = 0;
};

// Google Benchmark calls `sample`, which returns seconds, `iterations` times. Returns their CPU
// time.
double drive(int iterations, const std::function<double()>& sample) {
  std::exception_ptr error;  // none may pass through the library
  const std::function<double()> guarded = [&] {
    try {
      if (!error) return sample();
    } catch (...) {
      error = std::current_exception();
    }
    return 0.0;
  };
  benchmark::RegisterBenchmark("round",
                               [&](benchmark::State& state) {
                                 for ([[maybe_unused]] const auto iteration : state)
                                   state.SetIterationTime(guarded());
                               })
      ->UseManualTime()
      ->Iterations(iterations)
      ->Repetitions(1);
  CpuTimeReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter, "round");
  benchmark::ClearRegisteredBenchmarks();
  if (error) std::rethrow_exception(error);
  return reporter.seconds;
}

}  // namespace

Sampler::Sampler(const Device& device)
    : device_(device), timer_(device.runtime().timer), delay_seconds_(kLeastDelaySeconds) {}

Sampler::~Sampler() {
  for (const auto& entry : graphs_) {
    if (entry.second != nullptr) timer_->release_graph(entry.second);
  }
}

// Work that cannot be captured is no fault: it is timed behind a delay instead.
void* Sampler::capture(const Workload& work, int calls) const {
  if (timer_->begin_capture(device_.stream()) != nullptr) return nullptr;
  bool complete = true;
  try {
    for (int call = 0; call < calls; ++call) work.enqueue();
  } catch (const std::runtime_error&) {
    complete = false;
  }
  void* graph = nullptr;
  if (timer_->end_capture(device_.stream(), &graph) != nullptr) return nullptr;
  if (!complete) timer_->release_graph(std::exchange(graph, nullptr));
  return graph;
}

void* Sampler::graph_of(const Workload& work, int calls) {
  if (timer_ == nullptr || work.waits_inside || work.communicates) return nullptr;
  if (graphs_.empty()) {
    work.enqueue();  // kernels load at their first launch, which must not be inside a capture
    work.wait();
  }
  const auto [entry, is_new] = graphs_.emplace(calls, nullptr);
  if (is_new) entry->second = capture(work, calls);
  return entry->second;
}

void Sampler::flush_cache() {
  const size_t bytes = 2 * cache_bytes(device_);
  if (!flushed_)
    flushed_ = std::make_unique<GuardedBuffer>(device_, "the cache flush", bytes, false);
  device_.fill(flushed_->data(), std::byte{++flushes_}, bytes);
}

// Returns the seconds of all the request's calls.
double Sampler::sample(const Workload& work, const RoundRequest& request, void* graph) {
  void* stream = device_.stream();
  if (request.cold) flush_cache();
  if (timer_ == nullptr) device_.synchronize();
  const auto start = Clock::now();
  if (timer_ != nullptr) {
    if (!work.waits_inside) check_device(timer_->delay(delay_seconds_, stream));
    check_device(timer_->mark(MOE_MARK_START, stream));
  }
  if (graph != nullptr) check_device(timer_->launch_graph(graph, stream));
  for (int call = 0; graph == nullptr && call < request.calls; ++call) work.enqueue();
  if (timer_ != nullptr) check_device(timer_->mark(MOE_MARK_STOP, stream));
  // The next delay must outlast the host's enqueueing, or the device would wait for it.
  delay_seconds_ = std::clamp(3 * seconds_since(start), kLeastDelaySeconds, kMostDelaySeconds);
  work.wait();
  double seconds = seconds_since(start);
  if (timer_ != nullptr) check_device(timer_->elapsed(&seconds));
  return seconds;
}

WorkCount Sampler::work_so_far() const {
  WorkCount count;
  if (timer_ != nullptr && timer_->count_work != nullptr) {
    timer_->count_work(&count.launches, &count.warp_collectives);
  }
  return count;
}

RoundResult Sampler::run_round(const Workload& work, const RoundRequest& request) {
  void* graph = graph_of(work, request.calls);
  RoundResult result;
  result.by_events = timer_ != nullptr;
  result.launch = graph != nullptr                         ? "graph"
                  : result.by_events && !work.waits_inside ? "blocked"
                                                           : "plain";

  // This one refills the cache, and lines the ranks up.
  const WorkCount before = work_so_far();
  sample(work, request, graph);
  const WorkCount after = work_so_far();
  result.work = {(after.launches - before.launches) / request.calls,
                 (after.warp_collectives - before.warp_collectives) / request.calls};

  Round& round = result.round;
  round.calls = request.calls;
  const double cpu_seconds = drive(request.samples, [&] {
    const double seconds = sample(work, request, graph);
    if (timer_ != nullptr && timer_->is_throttled != nullptr && timer_->is_throttled() != 0) {
      round.throttled.push_back(static_cast<int>(round.samples.size()));
    }
    round.samples.push_back(std::max(seconds * 1e6 / request.calls, kLeastMicroseconds));
    return seconds;
  });
  round.cpu_us = cpu_seconds * 1e6 / request.calls / request.samples;
  return result;
}

void Sampler::replay(const Workload& work) {
  void* graph = graphs_.empty() ? nullptr : graphs_.rbegin()->second;
  if (graph == nullptr) return work.enqueue();
  check_device(timer_->launch_graph(graph, device_.stream()));
}

Limits measure_limits(const Device& device) {
  const moe_timer* timer = device.runtime().timer;
  if (timer == nullptr && device.runtime().allocate != host_runtime().allocate) return {};
  const auto time = [&](std::function<void()> enqueue, const RoundRequest& request) {
    const Workload work{std::move(enqueue), [&] { device.synchronize(); }};
    return median(Sampler(device).run_round(work, request).round.samples);
  };
  const auto launch_empty = [&] {
    if (timer != nullptr) check_device(timer->launch_empty(device.stream()));
  };
  // Far past the cache, so that this is the memory's speed.
  const size_t bytes = 16 * cache_bytes(device);
  const GuardedBuffer from(device, "the copy's source", bytes, false);
  const GuardedBuffer to(device, "the copy's target", bytes, false);
  device.fill(from.data(), std::byte{1}, bytes);
  const auto copy = [&] {
    if (timer == nullptr) return static_cast<void>(std::memcpy(to.data(), from.data(), bytes));
    check_device(timer->copy_on_device(to.data(), from.data(), bytes, device.stream()));
  };
  Limits limits;
  limits.copy_gb_per_s = {gb_per_s(2 * static_cast<double>(bytes), time(copy, {false, 7, 1}))};
  limits.empty_launch_us[kWarm] = {time(launch_empty, {false, 15, kMostCalls})};
  limits.empty_launch_us[kCold] = {time(launch_empty, {true, 15, 1})};
  return limits;
}

}  // namespace moe

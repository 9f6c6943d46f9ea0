#include "harness/supervisor/worker_set.hpp"

#include <mutex>

#include "harness/core/errors.hpp"
#include "harness/core/parallel.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

// A worker's memory is measured as it starts, and then grows by about this factor.
constexpr double kWorkerGrowth = 1.25;

constexpr size_t kStartsPerCore = 4;

// Two jobs must not both count on the same free memory, nor one start on a GPU that the other is
// measuring.
std::mutex starting_workers;

std::optional<WorkerSet::Shortage> shortage_of(const std::string& memory, size_t count,
                                               size_t added, double each, double free) {
  const double needed = kWorkerGrowth * each;
  if (added == 0 || static_cast<double>(added) * needed <= free) return std::nullopt;
  free = std::max(free, 0.0);
  return WorkerSet::Shortage{
      added - static_cast<size_t>(free / std::max(needed, 1.0)),
      fmt::format("not enough {} for {} ranks: {} would need about {:.0f} MiB each, "
                  "and {:.0f} MiB is free",
                  memory, count, count_of(added, "more worker"), needed / 0x1p20, free / 0x1p20)};
}

}  // namespace

void WorkerSet::stop(bool gracefully) {
  if (std::exchange(size_, 0) > 0) pool_.stop(gracefully);
}

std::optional<WorkerSet::Shortage> WorkerSet::grow(size_t count, double tensor_bytes) {
  const size_t hosts = settings_.placement.hosts().size();
  const size_t gpus = settings_.placement.gpus();
  if (size_ == 0 && gpus == 0) start_up_to(1, count);
  if (size_ >= count) return std::nullopt;
  const std::lock_guard lock(starting_workers);
  if (size_ == 0) start_up_to(1, count);
  if (size_ >= count) return std::nullopt;
  std::vector<FreeMemory> free = ask_free_memory();
  while (size_ < count) {
    if (auto shortage = find_shortage(free, count, tensor_bytes)) return shortage;
    // The first to share a GPU starts alone, so that what it takes of the GPU can be seen.
    const bool measures_gpu = size_ == gpus;
    size_t end = size_ + kStartsPerCore * usable_cores() * hosts;
    if (size_ < hosts) end = hosts;
    if (size_ <= gpus) end = measures_gpu ? gpus + 1 : gpus;
    start_up_to(std::min(end, count), count);
    const std::optional<uint64_t> before = free.front().gpu_bytes;
    free = ask_free_memory();
    if (const std::optional<uint64_t> after = free.front().gpu_bytes;
        measures_gpu && before && after)
      gpu_bytes_ = static_cast<double>(*before - std::min(*before, *after));
  }
  return std::nullopt;
}

void WorkerSet::start_up_to(size_t end, size_t count) {
  const std::vector<size_t> added = ranks_from(size_, end);
  const auto cannot_start = [&](const std::string& why) {
    // A GPU may be in exclusive mode, or too small for so many processes. That is not a fault.
    if (settings_.placement.shares_gpu(end)) {
      return MachineError(fmt::format("rank {} cannot share a GPU: {}", added.front(), why));
    }
    const std::string reason = "a worker could not start: " + why;
    settings_.faults->record(reason);
    return MachineError(reason);
  };
  try {
    for (const size_t rank : added) {
      const Placement::Site site = settings_.placement.site_of(rank);
      WorkerOptions options = settings_.worker;
      options.process = site.process;
      options.device = site.device;
      ++size_;
      pool_.start(rank, options);
    }
    pool_.collect(added, count, startup_seconds(settings_.timeout_seconds),
                  [&](size_t, const Message& message) {
                    const WorkerInfo worker = decode_worker_info(message);
                    if (!worker.error.empty()) throw MachineError(worker.error);
                    host_bytes_ = std::max(host_bytes_, static_cast<double>(worker.memory_bytes));
                  });
  } catch (const WorkerLost& lost) {
    throw cannot_start(lost.reason);
  } catch (const MachineError& error) {
    throw cannot_start(error.what());
  }
}

// The first ranks cover every host and every GPU.
std::vector<FreeMemory> WorkerSet::ask_free_memory() const {
  const Placement& placement = settings_.placement;
  std::vector<FreeMemory> free(
      std::min(size_, std::max(placement.hosts().size(), placement.gpus())));
  const std::vector<size_t> asked = ranks_from(0, free.size());
  for (const size_t rank : asked) pool_.send(rank, {Message::Kind::kFreeMemory});
  pool_.collect(
      asked, size_, startup_seconds(settings_.timeout_seconds),
      [&](size_t rank, const Message& message) { free[rank] = decode_free_memory(message); });
  return free;
}

std::optional<WorkerSet::Shortage> WorkerSet::find_shortage(const std::vector<FreeMemory>& free,
                                                            size_t count,
                                                            double tensor_bytes) const {
  const Placement& placement = settings_.placement;
  const std::vector<std::string>& hosts = placement.hosts();
  std::vector<size_t> added_on_host(hosts.size());
  std::vector<size_t> added_on_gpu(placement.gpus());
  for (size_t rank = size_; rank < count; ++rank) {
    ++added_on_host[placement.site_of(rank).host];
    if (placement.gpus() > 0) ++added_on_gpu[rank % placement.gpus()];
  }
  std::optional<Shortage> shortage;
  for (size_t rank = 0; !shortage && rank < free.size(); ++rank) {
    const size_t host = placement.site_of(rank).host;
    const double room = static_cast<double>(free[rank].host_bytes) - (host == 0 ? tensor_bytes : 0);
    const std::string memory = hosts.size() > 1 ? "memory on " + hosts[host] : "memory";
    shortage = shortage_of(memory, count, added_on_host[host], host_bytes_, room);
  }
  for (size_t gpu = 0; !shortage && gpu < std::min(placement.gpus(), free.size()); ++gpu) {
    const auto room = static_cast<double>(free[gpu].gpu_bytes.value_or(UINT64_MAX));
    shortage = shortage_of("GPU memory", count, added_on_gpu[gpu], gpu_bytes_, room);
  }
  return shortage;
}

}  // namespace moe

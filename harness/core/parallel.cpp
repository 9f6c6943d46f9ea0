#include "harness/core/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace moe {
namespace {

// Enough work to be worth a thread's start.
constexpr int64_t kChunkElements = int64_t{1} << 17;

std::atomic<int> busy_cores = 0;

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void move_to_core(int number) {
  cpu_set_t usable;
  if (sched_getaffinity(0, sizeof(usable), &usable) != 0) return;
  int core = -1;
  for (int left = number % CPU_COUNT(&usable); left >= 0;) {
    ++core;
    if (CPU_ISSET(core, &usable)) --left;
  }
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(core, &one);
  sched_setaffinity(0, sizeof(one), &one);
  sched_setaffinity(0, sizeof(usable), &usable);
}

BusyCore::BusyCore() { ++busy_cores; }
BusyCore::~BusyCore() { --busy_cores; }

Chunks::Chunks(int64_t item_count, int64_t cost)
    : items(item_count), size(std::max<int64_t>(kChunkElements / std::max<int64_t>(cost, 1), 1)) {}

void Chunks::run(const std::function<void(int64_t, int64_t, int64_t)>& work) const {
  if (count() == 1) return work(0, 0, items);
  std::vector<std::exception_ptr> errors(count());
  std::atomic<int64_t> next = 0;
  const auto take_chunks = [&] {
    for (int64_t chunk = next++; chunk < count(); chunk = next++) {
      try {
        work(chunk, chunk * size, std::min(items, (chunk + 1) * size));
      } catch (...) {
        errors[chunk] = std::current_exception();
        next = count();
      }
    }
  };
  {
    const int64_t idle = usable_cores() - std::max(busy_cores.load(), 1);
    std::vector<std::jthread> helpers;
    while (std::ssize(helpers) < std::min(idle, count() - 1)) {
      helpers.emplace_back([&] {
        const BusyCore core;
        take_chunks();
      });
    }
    take_chunks();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace moe

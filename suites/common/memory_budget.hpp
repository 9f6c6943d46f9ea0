#pragma once

#include <atomic>
#include <cstdint>

namespace moe {

// Counts memory whose size only a check finds out, so that no footprint could have foreseen it.
// All checks that run side by side may together take half as much as is left free.
class MemoryBudget {
 public:
  // `purpose` ends the sentence "not enough memory ...".
  explicit MemoryBudget(const char* purpose) : purpose_(purpose) {}
  MemoryBudget(const MemoryBudget&) = delete;
  MemoryBudget& operator=(const MemoryBudget&) = delete;
  ~MemoryBudget();

  // Throws a machine error when the budget is spent. Any thread may call it.
  void take(uint64_t bytes);

 private:
  const char* purpose_;
  std::atomic<uint64_t> taken_ = 0;
};

}  // namespace moe

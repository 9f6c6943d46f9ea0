#pragma once

#include <atomic>
#include <cstdint>

namespace moe {

// Counts a check's own memory, which the size of a case file does not foretell.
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

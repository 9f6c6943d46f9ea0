#include "suites/common/memory_budget.hpp"

#include "harness/core/errors.hpp"
#include "harness/core/machine.hpp"

namespace moe {
namespace {

std::atomic<uint64_t> taken_by_all = 0;

}  // namespace

MemoryBudget::~MemoryBudget() { taken_by_all -= taken_; }

void MemoryBudget::take(uint64_t bytes) {
  // Asking the system is slow, so it is done once in this many bytes.
  constexpr uint64_t kStep = uint64_t{8} << 20U;
  taken_ += bytes;
  const uint64_t total = taken_by_all += bytes;
  if (total / kStep == (total - bytes) / kStep || 2 * total <= available_memory()) return;
  throw MachineError(fmt::format("not enough memory {}", purpose_));
}

}  // namespace moe

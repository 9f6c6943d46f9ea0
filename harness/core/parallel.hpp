// Lets one large case use the cores that other cases leave idle.
#pragma once

#include <cstdint>
#include <functional>

namespace moe {

int usable_cores();  // within the process's affinity

// Moves this thread to the usable core `number`, modulo their count, without pinning it there.
void move_to_core(int number);

// Marks one core as taken while it lives.
class BusyCore {
 public:
  BusyCore();
  BusyCore(const BusyCore&) = delete;
  BusyCore& operator=(const BusyCore&) = delete;
  ~BusyCore();
};

// Cuts `items` of `cost` elements each into chunks. The cuts do not depend on the machine.
struct Chunks {
  Chunks(int64_t items, int64_t cost);

  int64_t count() const { return (items + size - 1) / size; }

  // Calls `work(chunk, first, end)` for each. Rethrows the first chunk's exception, if any.
  void run(const std::function<void(int64_t, int64_t, int64_t)>& work) const;

  int64_t items;
  int64_t size;
};

}  // namespace moe

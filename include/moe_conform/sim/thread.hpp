// What a simulated CUDA thread can ask of the simulator.
#pragma once

#include <cstdint>

namespace moe::sim {

struct Index {
  unsigned x = 0;
  unsigned y = 0;
  unsigned z = 0;
};

struct Extent {
  constexpr Extent(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
      : x(width), y(height), z(depth) {}
  uint64_t count() const { return uint64_t{x} * y * z; }

  unsigned x;
  unsigned y;
  unsigned z;
};

// Of the running thread. One kernel runs at a time in a process.
struct ThreadState {
  Index thread;
  Index block;
  Extent block_extent;
  Extent grid_extent;
  int lane = 0;
  void* shared_memory = nullptr;
};
inline ThreadState current;

// The source line of a call.
struct Site {
  static constexpr Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file;
  int line;
};

enum class Collective : uint8_t { kSync, kShuffle, kBallot, kMatchAny, kMax, kMin, kAdd };

// Waits for the mask's other live lanes. `source` is the lane that a shuffle reads.
uint64_t warp_collective(Collective kind, uint32_t mask, uint64_t value, int source, Site site);

void block_barrier(Site site);

// Ends the kernel with a device error.
[[noreturn]] void fault(const char* what, Site site);

}  // namespace moe::sim

#pragma once

#include <array>
#include <cstdint>

#include "moe_conform/sim/thread.hpp"

namespace moe::sim {

inline constexpr int kWarpSize = 32;

// The lanes of one warp, and the collectives that they wait in. Sets of lanes are bit masks.
struct Warp {
  struct Request {
    Collective kind;
    uint32_t mask;
    int source;
    uint64_t value;
    Site site;
  };

  uint32_t alive = 0;
  uint32_t ready = 0;
  uint32_t in_collective = 0;
  std::array<Request, kWarpSize> requests;
  std::array<uint64_t, kWarpSize> results;

  // Completes the collective that `lane` waits in, if every live lane of its mask is there.
  void try_complete(int lane) {
    const uint32_t lanes = requests[lane].mask & alive;  // CUDA lets exited lanes stay in a mask
    if ((in_collective & lanes) == lanes) complete(requests[lane], lanes);
  }

 private:
  void complete(const Request& request, uint32_t lanes);
};

}  // namespace moe::sim

#pragma once

namespace moe {

// The bytes that one rank cannot avoid moving.
struct Traffic {
  double bytes = 0;  // read from and written to its memory

  // Of a collective, as nccl-tests counts them: the size of a rank's buffer, and the share of that
  // which crosses a link.
  double collective_bytes = 0;
  double bus_factor = 0;
};

}  // namespace moe

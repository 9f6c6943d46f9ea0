#pragma once

#include "tests/plugin/common/tensors.hpp"

namespace variants::permute {

struct Problem {
  const moe_call& call;
  Table ids = input(call, "ids");
  Table expert_map = input(call, "expert_map");
  int64_t k = ids.extent(1);
  int64_t experts = moe_integer(&call, "experts", 0);
  int64_t align = moe_integer(&call, "align", 1);
};

// The routes to one expert. A route is token * k + slot.
using Queue = std::vector<int64_t>;

struct Steps {
  // The expert here for a route's id, or a negative number if the route gets no row.
  int64_t (*local_expert)(const Problem&, int64_t id);
  // One for each expert, in the order of the routes.
  std::vector<Queue> (*queues)(const Problem&);
  void (*arrange)(const Problem&, Queue&);
  // In elements of the output `rows`.
  int64_t (*row_offset)(int64_t row, int64_t width);
};
extern const Steps legal;
extern Steps steps;

void run(const moe_call& call);

}  // namespace variants::permute

#pragma once

#include <optional>

#include "tests/plugin/common/arithmetic.hpp"

namespace variants::combine {

struct Problem {
  const moe_call& call;
  Arithmetic math = working_arithmetic(format_attribute(call, "compute"));
  Table rows = input(call, "rows");
  Table row_of_route = input(call, "row_of_route");
  Table weights = input(call, "weights");
  Table y = output(call, "y");
};

struct Steps {
  void (*combine_all)(const Problem&);
  // Reorders 0, 1, 2... A token's terms are added in that order.
  void (*order_slots)(Indices& slots);
  // None if the route was dropped.
  std::optional<int64_t> (*row_of)(const Problem&, int64_t token, int slot);
};
extern const Steps legal;
extern Steps steps;

void run(const moe_call& call);

}  // namespace variants::combine

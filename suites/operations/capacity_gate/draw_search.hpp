#pragma once

#include "suites/operations/capacity_gate/queues.hpp"

namespace moe::capacity_gate {

// Searches for thresholds, and for draw drops that fill each expert that has one, which together
// explain every -1. Returns nullptr if there are such, and else the token to name in the failure.
const TokenRoutes* find_unexplained_token(const Queues& queues);

}  // namespace moe::capacity_gate

#pragma once

#include "suites/operations/capacity_gate/queues.hpp"

namespace moe::gates {

// Searches for cuts, and for ghosts that fill exactly the experts that have a cut, which together
// explain every dropped route. Returns nullptr if there are such, else a token that stands out.
const TokenRoutes* find_unexplained_token(const Queues& queues);

}  // namespace moe::gates

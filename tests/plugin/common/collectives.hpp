// Each function throws if the communicator fails.
#pragma once

#include "tests/plugin/common/tensors.hpp"

namespace variants {

void wait_for_transfers(const moe_call& call);

// In place.
void sum_over_ranks(const moe_call& call, std::vector<int64_t>& values);
// In place. With one rank, the call need have no communicator.
void sum_over_ranks(const moe_call& call, Floats& values);

}  // namespace variants

#pragma once

#include "harness/spec/operation.hpp"

namespace moe {

// Throws an input error unless a rank's inputs have the shapes and values of their specs.
// Their names and dtypes, and all of rank 0, must have been checked.
void check_shapes_and_values(const Operation& operation, const CaseData& data, size_t rank);

}  // namespace moe

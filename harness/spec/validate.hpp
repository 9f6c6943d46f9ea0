// The checks that a spec implies. Each throws an input error that names the cause.
#pragma once

#include "harness/spec/memory.hpp"

namespace moe {

// Allocates nothing large.
void validate_axes(const Operation& operation, const Settings& axes);

// Also fills in default attributes.
void validate_inputs(const Operation& operation, CaseData& data);

// For a missing or unknown output, or a wrong dtype or shape. `prefix` is like "rank1.out.".
void validate_outputs(const Operation& operation, const CaseData& data);
void validate_outputs(const std::vector<OutputSpec>& specs, const Tensors& outputs,
                      const std::string& prefix);

}  // namespace moe

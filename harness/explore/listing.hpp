#pragma once

#include "harness/cases/operation.hpp"

namespace moe {

// A small case as text: its attributes other than defaults, and every element of its tensors.
std::vector<std::string> list_case(const Operation& operation, const CaseData& data);

}  // namespace moe

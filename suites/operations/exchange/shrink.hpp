#pragma once

#include "harness/cases/operation.hpp"

namespace moe::scatter {

std::vector<Cut> permute_cuts();
std::vector<Cut> combine_cuts();
std::vector<Cut> exchange_cuts();

}  // namespace moe::scatter

#pragma once

#include "suites/common/rows.hpp"

namespace moe::scatter {

// Each route's expert after `expert_map`, or -1.
reference::Indices experts_of_routes(const Tensors& inputs);

void judge_permute(const CaseData& data, Verdict& verdict);

}  // namespace moe::scatter

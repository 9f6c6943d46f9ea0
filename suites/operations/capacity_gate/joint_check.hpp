#pragma once

#include <span>

#include "suites/operations/capacity_gate/routes.hpp"

namespace moe::capacity_gate {

// Whether one choice of the hidden experts satisfies both the capacities and the auxiliary losses
// of the ranks from `first_rank` that share a budget.
Verdict check_budget(const CaseData& data, size_t first_rank, std::span<const RankRoutes> routes,
                     const std::vector<int64_t>& capacities);

}  // namespace moe::capacity_gate

#pragma once

#include "suites/operations/capacity_gate/queues.hpp"

namespace moe::capacity_gate {

// Whether the experts that this token may hide give losses that the bound can tell apart.
bool choice_changes_aux_loss(const CaseData& data, size_t rank, const RankRoutes& routes,
                             const Queues& queues, const TokenRoutes& token);

// Both do nothing when the rank has no such output.
void check_z_loss(const CaseData& data, size_t rank, const RankRoutes& routes, Verdict& verdict);
void check_aux_loss(const CaseData& data, size_t rank, const RankRoutes& routes,
                    const Queues& queues, Verdict& verdict);

}  // namespace moe::capacity_gate

#pragma once

#include "suites/gates/queues.hpp"

namespace moe::gates {

// Both do nothing when the rank has no such output.
void check_z_loss(const CaseData& data, size_t rank, const RankRoutes& routes, Verdict& verdict);
void check_aux_loss(const CaseData& data, size_t rank, const RankRoutes& routes,
                    const Queues& queues, Verdict& verdict);

}  // namespace moe::gates

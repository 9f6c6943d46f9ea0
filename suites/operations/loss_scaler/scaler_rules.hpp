// The checks of `skipped` and `scale`, which `train` shares.
#pragma once

#include <optional>

#include "suites/operations/loss_scaler/spec.hpp"

namespace moe::loss_scaler {

// All false without the output. Nothing, after a failure, if it holds something other than flags.
std::optional<std::vector<bool>> read_skipped(const CaseData& data, size_t rank, int64_t steps,
                                              Verdict& verdict);

void check_scales(const CaseData& data, size_t rank, const std::vector<reference::Bounded>& scales,
                  Verdict& verdict);

// Fails where a rank's bits differ from those of the first rank that has the output. Its first
// dimension counts steps, and those marked in `ignored_steps` are left out.
void check_ranks_agree(const CaseData& data, const char* output,
                       const std::vector<bool>& ignored_steps, Verdict& verdict);

}  // namespace moe::loss_scaler

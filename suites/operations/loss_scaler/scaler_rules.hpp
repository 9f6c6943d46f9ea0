// What `loss_scaler` and `train` share: the scaler's attributes, and the outputs skipped and scale.
#pragma once

#include <optional>

#include "harness/cases/operation.hpp"
#include "reference/loss_scaler/loss_scaler.hpp"

namespace moe::train {

inline constexpr int64_t kMaxSteps = int64_t{1} << 24;

std::vector<Field> scaler_attributes();

// Throws an input error for a scale that is not positive, or lies below its own floor.
reference::LossScaler read_scaler(const Settings& attributes);

// For a count that a static scaler ignores.
Cut scaler_cut(const std::string& attribute);

std::vector<OutputSpec> scaler_outputs(int64_t steps, bool required);

// All false without the output. Nothing, after a failure, if it holds something other than flags.
std::optional<std::vector<bool>> read_skipped(const CaseData& data, size_t rank, int64_t steps,
                                              Verdict& verdict);

void check_scales(const CaseData& data, size_t rank, const std::vector<reference::Bounded>& scales,
                  Verdict& verdict);

// Fails where a rank's bits differ from those of the first rank that has the output. Its first
// dimension counts steps, and those marked in `free_steps` are left out.
void check_ranks_agree(const CaseData& data, const char* output,
                       const std::vector<bool>& free_steps, Verdict& verdict);

}  // namespace moe::train

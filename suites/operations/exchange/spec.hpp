#pragma once

#include "harness/cases/operation.hpp"

namespace moe::scatter {

const Operation& permute();
const Operation& combine();
void judge_combine(const CaseData& data, Verdict& verdict);
const Operation& global_scatter();
const Operation& global_gather();
const Operation& global_round_trip();

}  // namespace moe::scatter

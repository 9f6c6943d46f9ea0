#pragma once

#include "reference/exchange/exchange.hpp"
#include "suites/common/rows.hpp"

namespace moe::scatter {

const Field& exchange_layout_field();

// Every rank's `local_count`.
reference::Counts counts_of(const CaseData& data);

void judge_scatter(const CaseData& data, Verdict& verdict);
void judge_gather(const CaseData& data, Verdict& verdict);
void judge_round_trip(const CaseData& data, Verdict& verdict);

}  // namespace moe::scatter

#pragma once

#include "harness/cases/operation.hpp"

namespace moe::topk {

const Operation& operation();

const Field& scoring_field();

CaseData generate_case(const Settings& axes, const RandomStream& random);
void judge(const CaseData& data, Verdict& verdict);
std::vector<Cut> cuts();

inline int64_t top_groups(const Settings& settings) {
  return settings.integer(settings.has("top_groups") ? "top_groups" : "groups");
}

}  // namespace moe::topk

// The rule that a call must not depend on what the last one left behind.
#pragma once

#include "harness/supervisor/pipeline.hpp"

namespace moe {

inline constexpr const char* kSecondCallRule = "second_call";

// Runs a case that has just passed once more, in the same buffers and workspace, and judges it. A
// generated case gets other inputs of the same shapes, and a file its own again.
void check_second_call(const Operation& operation, const Job& job, const CaseData& first,
                       const Executor& execute, Verdict& verdict, CaseResult& result);

}  // namespace moe

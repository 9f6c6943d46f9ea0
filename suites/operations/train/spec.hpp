// The operation `train`, which the suites `loss` and `batch` share.
#pragma once

#include "harness/cases/operation.hpp"

namespace moe::train {

const Operation& operation();

// The axes that describe the data, after those that are attributes.
std::vector<Field> data_axes();
CaseData generate_inputs(const Settings& axes, const RandomStream& random);

void judge(const CaseData& data, Verdict& verdict);
std::vector<Cut> cuts();

}  // namespace moe::train

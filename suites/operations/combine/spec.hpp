#pragma once

#include "suites/common/rows.hpp"

namespace moe::combine {

inline const auto kWeightDType = float_choice("weight_dtype").means("of `weights`");
inline const auto kInput = Field::choice("input", {"uniform", "cancelling"})
                               .means("the sum of `cancelling` depends on its order");
inline const auto kSpareRow =
    Field::flag("spare_row", true).means("`rows` ends with one that no route names");

void generate_inputs(const Settings& axes, const RandomStream& random, CaseData& data);
void judge(const CaseData& data, Verdict& verdict);

}  // namespace moe::combine

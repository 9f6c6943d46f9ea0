#pragma once

#include "harness/cases/operation.hpp"
#include "reference/capacity_gate/capacity.hpp"

namespace moe::gates {

const Operation& operation();

const Field& weighting_field();
const Field& aux_loss_field();

struct GateShape {
  int64_t tokens;
  int64_t experts;
};
GateShape shape_of(const Tensors& inputs);

inline bool is_real(const Tensor* mask, int64_t token) {
  return mask == nullptr || mask->integer(token) != 0;
}

reference::CapacityRules capacity_rules(const Settings& attributes, int64_t experts);

Settings attributes_of(const Settings& axes);
void check_design(const Settings& axes);
std::vector<std::string> input_designs();
CaseData generate_case(const Settings& axes, const RandomStream& random);

void judge(const CaseData& data, Verdict& verdict);
std::vector<Cut> cuts();

}  // namespace moe::gates

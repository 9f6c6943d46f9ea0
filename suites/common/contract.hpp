// Pieces of the contracts that several operations share.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "harness/cases/operation.hpp"

namespace moe {

inline constexpr int64_t kMaxExperts = int64_t{1} << 20;
inline constexpr int64_t kMaxTokens = int64_t{1} << 30;

Field compute_field();
Field k_field();

// The position of a choice's value among `field.choices`, as an enumerator.
template <class Enum>
Enum chosen(const Settings& settings, const Field& field) {
  return static_cast<Enum>(std::ranges::find(field.choices, settings.text(field.name)) -
                           field.choices.begin());
}

// Throws an input error unless the tensor has one of these shapes. `meaning` is like "[T, E]".
void require_shape(const std::string& label, const Tensor& tensor, std::string_view meaning,
                   const std::vector<Shape>& allowed);
void require_dimensions(const std::string& label, const Tensor& tensor, std::string_view meaning,
                        size_t dimensions);

void check_experts_and_k(int64_t experts, int64_t k);

// Throws an input error that names the first element outside [least, most] among `count` from
// `first`.
void require_range(const std::string& label, const Tensor& tensor, int64_t first, int64_t count,
                   double least, double most, std::string_view wanted);
void require_finite(const std::string& label, const Tensor& tensor, int64_t first, int64_t count);

// For an operation that must read all its inputs and write all its required outputs, once each.
Traffic whole_tensors(const Tensors& inputs, const std::vector<OutputSpec>& outputs);

template <auto kOutputs>
Traffic whole_tensors_of(const CaseData& data, size_t rank) {
  return whole_tensors(data.ranks[rank].inputs, kOutputs(data, rank));
}

// The axes that are also attributes, under the attribute's name.
Settings attributes_among(const Settings& axes, const std::vector<Field>& attributes);

std::vector<Field> concatenate(std::vector<Field> first, const std::vector<Field>& second);

}  // namespace moe

// Rows that are copied bit for bit, and the integers that place them.
#pragma once

#include <optional>
#include <string_view>

#include "harness/cases/operation.hpp"
#include "reference/permute/permute.hpp"
#include "suites/common/judging.hpp"

namespace moe::scatter {

std::string_view row_bytes(const Tensor& rows, int64_t row);

// The first row with these bytes.
std::optional<int64_t> find_row(const Tensor& rows, std::string_view bytes);

// For a row that is nobody's: where it first differs from the right one.
std::string describe_damage(std::string_view got, std::string_view wanted, DType dtype);

reference::Indices read_indices(const Tensor& tensor);
Tensor index_tensor(DType dtype, const Shape& shape, const reference::Indices& values);

// Throws an input error that names the first element outside [least, most].
void require_indices(const std::string& label, const Tensor& tensor, int64_t least, int64_t most);

// Fails the rule `name` where the output's first elements differ from `wanted`.
void check_indices(const Tensor* output, const char* name, const reference::Indices& wanted,
                   const std::string& rule_text, const Place& place, const char* axis,
                   Verdict& verdict);

// Whether an output has its `wanted` rows, or under `at_least` that many or more.
bool check_row_count(const Tensor& output, const char* name, int64_t wanted, bool at_least,
                     const Place& place, Verdict& verdict);

Field routes_axis();  // k, which unlike a router's may be 0
Field hidden_axis();
Field any_dtype_axis();
Field index_dtype_axis(const char* by_default);
Field row_design_axis();

// From the axes hidden, dtype and input. Each row starts with `first_tag` plus its number, as far
// as its bytes reach, so that a misplaced row tells where it came from.
Tensor design_rows(const Settings& axes, int64_t rows, int64_t first_tag, RandomStream random);

// [tokens, k] ids below `experts`, from the axis load.
Field route_load_axis();
reference::Indices design_ids(const Settings& axes, int64_t experts, const RandomStream& random);

double row_size(const Settings& axes);

}  // namespace moe::scatter

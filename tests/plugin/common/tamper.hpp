// Ways for a variant to change a call from outside the operation. They can be combined.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "tests/plugin/common/call_steps.hpp"

namespace variants {

// `wrapper` takes the place of `run`, and may call it.
void wrap_run(const std::function<void(const moe_call&, const process::Run& run)>& wrapper);
void before_run(const process::Run& action);
void after_run(const process::Run& action);

// The operation sees another value of a text attribute, where it has one of these.
void misread_attribute(std::string_view name,
                       const std::map<std::string_view, const char*>& replacements);
// The operation sees no such attribute.
void ignore_attribute(std::string_view name);
// The operation sees each input as `edit` leaves its description. It may change the strides.
void edit_inputs(void (*edit)(moe_tensor&));

// After `prepare`, `edit` may change each output's dtype, and whether it is produced.
void edit_outputs(const std::function<void(const moe_call&, moe_argument&)>& edit);
void give_output(std::string_view name);

inline bool is_named(const moe_argument& argument, std::string_view name) {
  return argument.name == name;
}
// Such an output must keep the dtype of its input.
bool holds_copied_rows(const moe_call& call, const moe_argument& output);

}  // namespace variants

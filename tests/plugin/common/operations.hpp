#pragma once

#include <string_view>
#include <vector>

#include "moe_conform/plugin.h"

namespace variants {

struct Operation {
  std::string_view name;
  void (*run)(const moe_call&);
  void (*prepare)(moe_call&) = nullptr;
};

const std::vector<Operation>& operations();

// Throws if there is none of that name.
const Operation& operation_named(std::string_view name);

}  // namespace variants

#pragma once

#include "harness/cases/operation.hpp"

namespace moe {

const Catalog& catalog();

}  // namespace moe

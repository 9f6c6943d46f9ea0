#pragma once

#include "harness/grids/catalog.hpp"

namespace moe {

// Every folder of operations/ and every file of grids/. The build writes its definition.
const Catalog& catalog();

}  // namespace moe

// The shapes of published models, which a grid's family can take by name.
#pragma once

#include "harness/grids/catalog.hpp"

namespace moe {

// The axes that each model sets in this operation. `names` is a list, or "all".
// Throws an input error for an unknown model.
std::vector<Json> axes_of_models(const Catalog& catalog, const Operation& operation,
                                 const Json& names);

}  // namespace moe

#pragma once

#include "harness/cases/operation.hpp"

namespace moe::batch {

// `train`, with each split also compared with the implementation's own run on the whole batch.
const Operation& split_train();

}  // namespace moe::batch

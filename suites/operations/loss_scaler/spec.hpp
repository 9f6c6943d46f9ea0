#pragma once

#include "harness/cases/operation.hpp"

namespace moe::loss {

const Operation& loss_scaler();

}  // namespace moe::loss

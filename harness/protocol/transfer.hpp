#pragma once

#include <optional>
#include <vector>

#include "harness/core/tensor.hpp"

namespace moe {

inline constexpr const char* kCommunicationRule = "communication";

// One call on a communicator.
struct Transfer {
  enum class Kind : uint8_t { kSend, kReceive, kAllReduce };

  Kind kind;
  int peer;  // not of an all-reduce
  int64_t count;
  DType dtype;
  int reduction = MOE_SUM;
  std::optional<Tensor> payload;  // on its way between a worker and the supervisor
};

// Calls that make progress together. A call outside any group is a group of one.
using TransferGroup = std::vector<Transfer>;

}  // namespace moe

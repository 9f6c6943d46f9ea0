#include "tests/plugin/common/collectives.hpp"

#include <stdexcept>

namespace variants {
namespace {

void all_reduce(const moe_call& call, void* values, size_t count, moe_dtype dtype) {
  const moe_communicator* comm = call.communicator;
  if (comm->all_reduce(comm, values, values, count, dtype, MOE_SUM, call.stream) != MOE_OK) {
    throw std::runtime_error("the all-reduce failed");
  }
  wait_for_transfers(call);
}

}  // namespace

void wait_for_transfers(const moe_call& call) {
  if (call.communicator->synchronize(call.communicator, call.stream) != MOE_OK) {
    throw std::runtime_error("a transfer failed");
  }
}

void sum_over_ranks(const moe_call& call, std::vector<int64_t>& values) {
  all_reduce(call, values.data(), values.size(), {MOE_INT, 64, 1});
}

void sum_over_ranks(const moe_call& call, Floats& values) {
  if (call.world_size > 1) all_reduce(call, values.data(), values.size(), {MOE_FLOAT, 32, 1});
}

}  // namespace variants

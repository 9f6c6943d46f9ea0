#include "tests/plugin/common/call_steps.hpp"

#include <algorithm>

#include "tests/plugin/common/operations.hpp"

namespace variants::process {
namespace {

int runs = 0;

int prepare(moe_call& call) {
  if (std::ranges::count(operations(), call.operation, &Operation::name) == 0) {
    return moe_report(&call, MOE_DECLINED, "unknown operation");
  }
  const Operation& operation = operation_named(call.operation);
  if (operation.prepare != nullptr) operation.prepare(call);
  call.workspace_bytes = 100;  // unused, but the harness must provide and guard it
  runs = 0;
  return MOE_OK;
}

void run(const moe_call& call) {
  operation_named(call.operation).run(call);
  ++runs;
}

}  // namespace

const Steps legal{
    .abi_version = MOE_ABI_VERSION,
    .memory = MOE_MEMORY_HOST,
    .prepare = prepare,
    .run = run,
};
Steps steps = legal;

int earlier_runs() { return runs; }

}  // namespace variants::process

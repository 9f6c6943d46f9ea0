#include <string_view>

#include "kernels/entry.hpp"
#include "kernels/operations.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

struct Operation {
  std::string_view name;
  int (*prepare)(moe_call&);
  void (*run)(const moe_call&);
};

constexpr Operation kOperations[] = {
    {"topk_select", prepare_topk_select, run_topk_select},
    {"capacity_gate", prepare_capacity_gate, run_capacity_gate},
    {"permute", prepare_permute, run_permute},
    {"combine", prepare_combine, run_combine},
    {"global_scatter", prepare_exchange, run_exchange},
    {"global_gather", prepare_exchange, run_exchange},
    {"global_round_trip", prepare_exchange, run_exchange},
    {"loss_scaler", prepare_loss_scaler, run_loss_scaler},
    {"train", prepare_train, run_train},
};

// No exception may cross the C interface.
template <class Action>
int dispatch(const moe_call* call, Action action) {
  try {
    for (const Operation& operation : kOperations) {
      if (operation.name == call->operation) return action(operation);
    }
    return moe_report(call, MOE_DECLINED, "unknown operation");
  } catch (const std::exception& error) {
    return moe_report(call, MOE_ERROR, error.what());
  }
}

int prepare(moe_call* call) {
  return dispatch(call, [&](const Operation& operation) { return operation.prepare(*call); });
}

int run(const moe_call* call) {
  return dispatch(call, [&](const Operation& operation) {
    operation.run(*call);
    return static_cast<int>(MOE_OK);
  });
}

}  // namespace

const moe_plugin& plugin() {
  static const moe_plugin description{
      sizeof(moe_plugin), MOE_ABI_VERSION, kBackendName, MOE_MEMORY_CUDA, prepare, run, &runtime()};
  return description;
}

}  // namespace moe::kernels::MOE_BACKEND

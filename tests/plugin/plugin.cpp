#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

#include "tests/plugin/variant.hpp"

namespace variants {

int earlier_calls = 0;

namespace {

using Clock = std::chrono::steady_clock;

size_t bytes_of(const moe_tensor& tensor) {
  size_t bytes = tensor.dtype.bits / 8;
  for (int d = 0; d < tensor.ndim; ++d) bytes *= tensor.shape[d];
  return bytes;
}

// Misbehaviour of the process is kept to k = 2, to show that the other cases go on.
void misbehave(const moe_call& call) {
  if (moe_integer(&call, "k", 0) != 2) return;
  if (plays("crashes")) {
    (void)std::puts("last words \x1b[31m\xff");
    (void)std::raise(SIGSEGV);
  }
  if (plays("exits")) _exit(0);
  if (plays("hangs")) {
    (void)std::signal(SIGTERM, SIG_IGN);
    fork();  // whatever a plug-in starts must end with it
    for (;;) pause();
  }
}

void write_astray(const moe_call& call) {
  const moe_tensor& output = call.outputs[0]->tensor;
  char* first = static_cast<char*>(moe_data(&output));
  if (plays("writes_past_output")) first[bytes_of(output)] = 0;
  if (plays("writes_before_output")) first[-1] = 0;
  if (plays("writes_past_workspace")) static_cast<char*>(call.workspace)[call.workspace_bytes] = 0;
  const moe_tensor& input = call.inputs[0]->tensor;
  if (plays("changes_input") && bytes_of(input) > 0) *static_cast<char*>(moe_data(&input)) ^= 1;
}

int prepare(moe_call* call) {
  earlier_calls = 0;
  if (plays("declines") || (plays("rank_declines") && call->rank == 1)) {
    return moe_report(call, MOE_DECLINED, "not today");
  }
  if (std::string_view(call->operation) == "train") {
    prepare_train(*call);
    return MOE_OK;
  }
  for (size_t i = 0; i < call->output_count; ++i) {
    moe_argument& output = *call->outputs[i];
    moe_dtype& dtype = output.tensor.dtype;
    const std::string_view name = output.name;
    if (gives_optional(name)) output.produced = 1;
    if (name == "rows" ||
        (std::string_view(call->operation).starts_with("global") && name != "global_count"))
      continue;
    if (plays("other_ties")) {
      dtype = {dtype.code == MOE_FLOAT || dtype.code == MOE_BFLOAT ? uint8_t{MOE_FLOAT}
                                                                   : uint8_t{MOE_INT},
               64, 1};
    }
    if (plays("low_precision") && dtype.code == MOE_FLOAT) dtype = {MOE_BFLOAT, 16, 1};
    if (plays("float_ids")) dtype.code = MOE_FLOAT;
  }
  call->workspace_bytes = 100;
  return MOE_OK;
}

int compute(const moe_call& call) {
  const std::string_view operation = call.operation;
  if (operation == "topk_select") return run_topk_select(call);
  if (operation == "capacity_gate") return run_capacity_gate(call);
  if (operation == "permute") return run_permute(call);
  try {
    if (operation == "train") return run_train(call);
    if (operation == "loss_scaler") return run_loss_scaler(call);
  } catch (const std::runtime_error& error) {
    return moe_report(&call, MOE_ERROR, error.what());
  }
  return operation == "combine" ? run_combine(call) : run_exchange(call);
}

// A slowed copy does the same work as `plain`, and then waits for a share of that time.
void slow_down(const moe_call& call, Clock::time_point start) {
  static const double percent = [] {
    const char* given = std::getenv("MOE_TEST_SLOWDOWN");
    return given != nullptr ? std::strtod(given, nullptr) : 20;
  }();
  const auto now = Clock::now();
  const bool slowed = variant_name() == std::string("slower_") + call.operation;
  const auto end = now + (now - start) * (slowed ? percent / 100 : 0);
  while (Clock::now() < end) {
  }
  if (plays("slow_rank") && call.rank == 1) usleep(3000);
}

// The tokens, routes, rows, samples or gradients that a kernel would spread over its grid.
int64_t work_items(const moe_call& call) {
  const auto extent = [&](const char* input, int dimension) {
    return moe_input(&call, input)->shape[dimension];
  };
  const std::string_view operation = call.operation;
  if (operation == "train") return extent("x", 2);
  if (operation == "loss_scaler") return extent("gradients", 1);
  if (operation == "permute") return extent("ids", 0) * extent("ids", 1);
  if (operation == "combine") return extent("weights", 0) * extent("weights", 1);
  if (operation == "global_gather") return extent("y", 0);
  return extent(moe_input(&call, "logits") != nullptr ? "logits" : "x", 0);
}

bool has_empty_input(const moe_call& call) {
  return std::any_of(call.inputs, call.inputs + call.input_count,
                     [](const moe_argument* input) { return bytes_of(input->tensor) == 0; });
}

// Runs are counted in a file, as each has new processes.
bool is_even_run() {
  const char* path = std::getenv("MOE_TEST_COUNTER");
  return path != nullptr &&
         (std::ofstream(path, std::ios::app) << '.' << std::flush).tellp() % 2 == 0;
}

int run(const moe_call* call) {
  const auto start = Clock::now();
  if (plays("skips_second_call") && earlier_calls > 0) return MOE_OK;
  if (plays("crashes_in_second_call") && earlier_calls > 0) std::abort();
  // Only timing makes a third call.
  if (plays("remembers") && earlier_calls > 1) return MOE_OK;
  if (plays("crashes_when_repeated") && earlier_calls > 1) std::abort();
  if (plays("flaky") && earlier_calls == 0 && is_even_run()) return MOE_OK;
  // A launch with too many blocks along y, or with none, fails.
  if ((plays("work_on_grid_y") && work_items(*call) > UINT16_MAX) ||
      (plays("launches_empty_grid") && has_empty_input(*call))) {
    return moe_report(call, MOE_ERROR, "invalid configuration argument");
  }
  misbehave(*call);
  if (plays("writes_nothing")) return MOE_OK;
  const int status = compute(*call);
  write_astray(*call);
  slow_down(*call, start);
  ++earlier_calls;
  return status;
}

}  // namespace
}  // namespace variants

const moe_plugin* moe_conform_plugin() {
  using variants::plays;
  static const moe_plugin plugin{
      sizeof(moe_plugin),
      plays("future_abi") ? MOE_ABI_VERSION + 1U : MOE_ABI_VERSION,
      "variants",
      plays("needs_gpu") || variants::pretend_gpu() != nullptr ? MOE_MEMORY_CUDA : MOE_MEMORY_HOST,
      variants::prepare,
      variants::run,
      variants::pretend_gpu()};
  return &plugin;
}

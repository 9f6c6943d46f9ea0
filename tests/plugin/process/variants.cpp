// Faults in how the plug-in behaves, and not in what it computes.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "tests/plugin/common/call_steps.hpp"
#include "tests/plugin/common/tamper.hpp"
#include "tests/plugin/common/variant.hpp"

namespace variants::process {
namespace {

// ---- Loading and preparing ----

// Was built for a later interface.
VARIANT(future_abi) { steps.abi_version = MOE_ABI_VERSION + 1; }

// Asks for CUDA memory.
VARIANT(needs_gpu) { steps.memory = MOE_MEMORY_CUDA; }

// Declines every case.
VARIANT(declines) {
  steps.prepare = [](moe_call& call) { return moe_report(&call, MOE_DECLINED, "not today"); };
}

// Only rank 1 declines.
VARIANT(rank_declines) {
  steps.prepare = [](moe_call& call) {
    return call.rank == 1 ? moe_report(&call, MOE_DECLINED, "not today") : legal.prepare(call);
  };
}

// Declares floating-point types for its ids, counts and flags. `train` has no ids, and is spared.
VARIANT(float_ids) {
  edit_outputs([](const moe_call& call, moe_argument& output) {
    if (std::string_view(call.operation) == "train" || holds_copied_rows(call, output)) return;
    output.tensor.dtype.code = MOE_FLOAT;
  });
}

// ---- Crashes and hangs ----

// Only there, so that a test can show that the other cases go on.
void where_k_is_2(void (*misbehave)()) {
  before_run([misbehave](const moe_call& call) {
    if (moe_integer(&call, "k", 0) == 2) misbehave();
  });
}

// Prints bytes that are not safe to show, and crashes.
VARIANT(crashes) {
  where_k_is_2([] {
    (void)std::puts("last words \x1b[31m\xff");
    (void)std::raise(SIGSEGV);
  });
}

// Ends the process with the status of success.
VARIANT(exits) {
  where_k_is_2([] { _exit(0); });
}

// Hangs, ignores SIGTERM, and starts a child that the harness must also end.
VARIANT(hangs) {
  where_k_is_2([] {
    (void)std::signal(SIGTERM, SIG_IGN);
    fork();
    for (;;) pause();
  });
}

// ---- Buffers ----

char* start_of(const moe_argument* argument) {
  return static_cast<char*>(moe_data(&argument->tensor));
}

size_t bytes_of(const moe_argument* argument) {
  size_t bytes = argument->tensor.dtype.bits / 8;
  for (int d = 0; d < argument->tensor.ndim; ++d) bytes *= argument->tensor.shape[d];
  return bytes;
}

// Returns at once.
VARIANT(writes_nothing) {
  steps.run = [](const moe_call&) {};
}

// Writes the byte after its first output.
VARIANT(writes_past_output) {
  after_run([](const moe_call& call) { start_of(call.outputs[0])[bytes_of(call.outputs[0])] = 0; });
}

// Writes the byte before its first output.
VARIANT(writes_before_output) {
  after_run([](const moe_call& call) { start_of(call.outputs[0])[-1] = 0; });
}

// Writes the byte after its workspace.
VARIANT(writes_past_workspace) {
  after_run(
      [](const moe_call& call) { static_cast<char*>(call.workspace)[call.workspace_bytes] = 0; });
}

// Flips a bit of its first input.
VARIANT(changes_input) {
  after_run([](const moe_call& call) {
    if (bytes_of(call.inputs[0]) > 0) *start_of(call.inputs[0]) ^= 1;
  });
}

// ---- Repeated calls. Every case is called twice, and only timing makes a third call ----

// Writes nothing after the first call.
VARIANT(skips_second_call) {
  steps.run = [](const moe_call& call) {
    if (earlier_runs() < 1) legal.run(call);
  };
}

// Writes nothing after the second call.
VARIANT(remembers) {
  steps.run = [](const moe_call& call) {
    if (earlier_runs() < 2) legal.run(call);
  };
}

// Aborts in the second call.
VARIANT(crashes_in_second_call) {
  before_run([](const moe_call&) {
    if (earlier_runs() == 1) std::abort();
  });
}

// Aborts in the third call.
VARIANT(crashes_when_repeated) {
  before_run([](const moe_call&) {
    if (earlier_runs() == 2) std::abort();
  });
}

// The count is the length of the file $MOE_TEST_COUNTER, since each attempt has new processes.
bool is_even_attempt() {
  const char* path = std::getenv("MOE_TEST_COUNTER");
  return path != nullptr &&
         (std::ofstream(path, std::ios::app) << '.' << std::flush).tellp() % 2 == 0;
}

// Writes nothing in every other attempt at a case.
VARIANT(flaky) {
  steps.run = [](const moe_call& call) {
    if (earlier_runs() > 0 || !is_even_attempt()) legal.run(call);
  };
}

// Rank 1 takes 3 ms longer in each call.
VARIANT(slow_rank) {
  after_run([](const moe_call& call) {
    if (call.rank == 1) usleep(3000);
  });
}

}  // namespace
}  // namespace variants::process

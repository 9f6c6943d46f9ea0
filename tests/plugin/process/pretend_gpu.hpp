// Host memory that calls itself a GPU, so that the harness will drive the stand-in NCCL. Its stream
// is an int: the number of transfers that the stand-in says are still running.
//
// A process sees $MOE_TEST_GPUS of them, from $MOE_TEST_FIRST_GPU on. Each has $MOE_TEST_GPU_MIB,
// of which every process that has it open takes 100.
#pragma once

#include "moe_conform/plugin.h"

namespace variants::pretend_gpu {

// Null unless $MOE_TEST_GPUS is set.
const moe_runtime* runtime();

// The number, on its host, of the GPU that this process has open.
int opened();

struct Steps {
  // Returns null, or the error.
  const char* (*open)(const moe_runtime_options& options, moe_device_info& info);
};
extern const Steps legal;
extern Steps steps;

}  // namespace variants::pretend_gpu

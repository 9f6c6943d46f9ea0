#pragma once

#include "harness/protocol/task.hpp"

namespace moe {

// Resolves "auto" in `options`, and proves in a worker that the implementation can run. Throws an
// input error for an unknown name, and a machine error if it cannot run here.
Greeting choose_implementation(WorkerOptions& options, const char* flag, double timeout_seconds);

// Throws a machine error with the first line of `text`. Its other lines, such as a traceback, are
// printed first, since they must stay apart.
[[noreturn]] void cannot_run(const std::string& text);

// Such as "cuda on NVIDIA H100".
std::string describe(const ImplementationInfo& implementation);

// Prints what can run here, and why not.
void print_devices(WorkerOptions options);

}  // namespace moe

// The commands that read reports. Each returns the exit code.
#pragma once

#include "harness/cli/options.hpp"

namespace moe {

int compare_command(const Options& options);
int merge_command(const Options& options);
int report_command(const Options& options);

}  // namespace moe

#pragma once

#include <functional>

#include "harness/cli/options.hpp"

namespace moe {

// Throws an input error now for a file that could not be written later, or that would replace one
// of `inputs` or another output.
void check_output_files(const Options& options, const std::vector<std::string>& inputs);

// If a flag was given `-`, keeps standard output for it. Other text then goes to standard error.
void reserve_standard_output(const Options& options);

struct OutputFile {
  const char* flag;
  std::function<std::string()> text;
};

// Writes those that were asked for. Throws an input error for those that failed, after trying all.
void write_output_files(const Options& options, const std::vector<OutputFile>& files);

// --json, --junit and --benchmark-out.
void write_output_files(const Options& options, const Report& report);

// What makes the run exit with 1, apart from its cases: slowdowns under --against.
std::vector<std::string> slowdowns(const Report& report);

}  // namespace moe

#pragma once

#include "harness/report/result.hpp"

namespace moe {

// In the JUnit XML that Jenkins and GitLab read. Each of `run_failures` becomes a failed test of
// its own, as does an incomplete run.
void write_junit(const std::string& path, const Report& report,
                 const std::vector<std::string>& run_failures);

}  // namespace moe

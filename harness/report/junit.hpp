#pragma once

#include "harness/result/result.hpp"

namespace moe {

// In the JUnit XML that Jenkins and GitLab read. Each of `run_failures` becomes a failed test of
// its own, as does an incomplete run, or one that would be green although nothing passed.
std::string junit_xml(const Report& report, const std::vector<std::string>& run_failures);

}  // namespace moe

#pragma once

#include "harness/result/result.hpp"

namespace moe {

// One page that needs no other file and no network.
std::string html_report(const std::vector<Report>& reports);

}  // namespace moe

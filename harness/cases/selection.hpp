#pragma once

#include <string>
#include <vector>

#include "harness/cases/grid_case.hpp"

namespace moe {

// The command line's words for which cases to take.
struct Selection {
  std::vector<std::string> suites;  // empty, or "all", for every one
  std::string level = "quick";
  std::vector<std::string> filters;
  std::string shard;               // "I/N", from 1
  std::vector<std::string> grids;  // files that replace the built-in grids
};

// Throws an input error for an empty selection, and for a filter that matches nothing.
std::vector<GridCase> select_cases(const Catalog& catalog, const Selection& selection);

}  // namespace moe

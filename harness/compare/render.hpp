// A comparison for the terminal, for a pull request, and for programs.
#pragma once

#include "harness/compare/comparison.hpp"

namespace moe {

struct ComparisonView {
  const Report& before;
  const Report& now;
  const Comparison& comparison;

  void print() const;
  std::string markdown() const;
  std::string json() const;
};

}  // namespace moe

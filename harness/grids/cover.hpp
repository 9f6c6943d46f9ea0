// Which combinations of a family's dimensions become cases.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "harness/core/random.hpp"

namespace moe {

// One option for each dimension.
using Combination = std::vector<size_t>;

// Every combination; the last dimension changes fastest.
std::vector<Combination> cover_product(const std::vector<size_t>& sizes);

// Few legal combinations in which every two options meet, except for pairs that no legal
// combination was found for. Released case names depend on the result, so this must not change.
std::vector<Combination> cover_pairs(const std::vector<size_t>& sizes, RandomStream random,
                                     const std::function<bool(const Combination&)>& is_legal);

}  // namespace moe

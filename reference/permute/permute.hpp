// Where each route's row belongs.
#pragma once

#include <Eigen/Core>
#include <cstdint>

namespace moe::reference {

using Indices = Eigen::Array<int64_t, Eigen::Dynamic, 1>;

// The rows that each expert owns. It stays small however much padding they hold.
struct ExpertRows {
  // `expert_of_route` holds -1 for a dropped route.
  ExpertRows(const Indices& expert_of_route, int64_t experts, int64_t align);

  int64_t rows() const { return offsets[offsets.size() - 1]; }

  Indices counts;   // [experts]
  Indices offsets;  // [experts + 1]
};

// The stable permutation of routes by expert.
struct Permutation : ExpertRows {
  Permutation(const Indices& expert_of_route, int64_t experts, int64_t align);

  Indices route_of_row;  // [rows], -1 for padding
};

}  // namespace moe::reference

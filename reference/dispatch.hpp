// Where rows belong, in `permute` and in the exchanges between ranks.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <vector>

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

// (s, e) is the number of rows that rank s has for global expert e.
using Counts = Eigen::Array<int64_t, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

enum class ExchangeLayout : uint8_t { kExpertMajor, kRankMajor };

// The rows that one rank has for one expert: where they lie in that rank's x, and in the y of the
// expert's owner.
struct Segment {
  int64_t source;
  int64_t owner;
  int64_t expert;
  int64_t rows;
  int64_t first_in_x;
  int64_t first_in_y;
};

// Those that are not empty, by owner and then in the order of its y.
std::vector<Segment> segments(const Counts& counts, ExchangeLayout layout);

Indices global_count(const Counts& counts, int64_t rank);

}  // namespace moe::reference

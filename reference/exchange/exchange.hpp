// Where rows belong in the exchanges between ranks.
#pragma once

#include <vector>

#include "reference/permute/permute.hpp"

namespace moe::reference {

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

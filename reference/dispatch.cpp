#include "reference/dispatch.hpp"

#include <numeric>

namespace moe::reference {

ExpertRows::ExpertRows(const Indices& expert_of_route, int64_t experts, int64_t align)
    : counts(Indices::Zero(experts)), offsets(Indices::Zero(experts + 1)) {
  for (const int64_t expert : expert_of_route) {
    if (expert >= 0) ++counts[expert];
  }
  const Indices padded = (counts + (align - 1)) / align * align;
  std::partial_sum(padded.begin(), padded.end(), offsets.begin() + 1);
}

Permutation::Permutation(const Indices& expert_of_route, int64_t experts, int64_t align)
    : ExpertRows(expert_of_route, experts, align), route_of_row(Indices::Constant(rows(), -1)) {
  Indices next = offsets;
  for (int64_t route = 0; route < expert_of_route.size(); ++route) {
    if (expert_of_route[route] >= 0) route_of_row[next[expert_of_route[route]]++] = route;
  }
}

std::vector<Segment> segments(const Counts& counts, ExchangeLayout layout) {
  const int64_t ranks = counts.rows();
  const int64_t local_experts = counts.cols() / ranks;
  std::vector<Segment> found;
  // Each source meets its experts in ascending order, in either layout.
  Indices next_in_x = Indices::Zero(ranks);
  for (int64_t owner = 0; owner < ranks; ++owner) {
    int64_t next_in_y = 0;
    for (int64_t i = 0; i < counts.cols(); ++i) {
      const bool by_expert = layout == ExchangeLayout::kExpertMajor;
      const int64_t source = by_expert ? i % ranks : i / local_experts;
      const int64_t expert = owner * local_experts + (by_expert ? i / ranks : i % local_experts);
      const int64_t rows = counts(source, expert);
      if (rows > 0) found.push_back({source, owner, expert, rows, next_in_x[source], next_in_y});
      next_in_x[source] += rows;
      next_in_y += rows;
    }
  }
  return found;
}

Indices global_count(const Counts& counts, int64_t rank) {
  const int64_t local_experts = counts.cols() / counts.rows();
  return counts.middleCols(rank * local_experts, local_experts).reshaped<Eigen::RowMajor>();
}

}  // namespace moe::reference

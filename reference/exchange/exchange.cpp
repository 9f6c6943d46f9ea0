#include "reference/exchange/exchange.hpp"

namespace moe::reference {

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

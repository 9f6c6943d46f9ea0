#include "reference/permute/permute.hpp"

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

}  // namespace moe::reference

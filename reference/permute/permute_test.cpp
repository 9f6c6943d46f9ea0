#include "reference/permute/permute.hpp"

#include <gtest/gtest.h>

namespace moe::reference {
namespace {

std::vector<int64_t> listed(const Indices& values) { return {values.begin(), values.end()}; }

TEST(Permute, PadsEachExpert) {
  const Permutation permutation(Indices{{2, 0, 2, 3, 0, 2, -1}}, 4, 2);
  EXPECT_EQ(listed(permutation.offsets), (std::vector<int64_t>{0, 2, 2, 6, 8}));
  EXPECT_EQ(listed(permutation.route_of_row), (std::vector<int64_t>{1, 4, 0, 2, 5, -1, 3, -1}));
}

}  // namespace
}  // namespace moe::reference

#include "harness/supervisor/placement.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace moe {
namespace {

// Each rank as "process:device".
std::string sites_of(const Placement& placement, size_t ranks) {
  std::string text;
  for (size_t rank = 0; rank < ranks; ++rank) {
    const Placement::Site site = placement.site_of(rank);
    text += fmt::format("{}{}:{}", rank > 0 ? " " : "", site.process, site.device);
  }
  return text;
}

TEST(Placement, RanksAreDealtAcrossHostsAndThenTheirProcesses) {
  const Placement placement({{"a", {}}, {"a", {}}, {"b", {}}, {"b", {}}});
  EXPECT_EQ(sites_of(placement, 6), "0:0 2:0 1:1 3:1 0:2 2:2");
  EXPECT_FALSE(placement.shares_gpu(6));
}

TEST(Placement, FewProcessesUseAllTheirGpus) {
  const std::vector<std::string> four{"w", "x", "y", "z"};
  const Placement placement({{"a", four}, {"a", four}});
  EXPECT_EQ(sites_of(placement, 4), "0:0 1:1 0:2 1:3");
  EXPECT_FALSE(placement.shares_gpu(4));
}

TEST(Placement, ManyProcessesMakeNoMoreGpus) {
  const Placement placement(std::vector<ProcessInfo>(4, {"a", {"x", "y"}}));
  EXPECT_EQ(sites_of(placement, 4), "0:0 1:1 0:2 1:3");
  EXPECT_TRUE(placement.shares_gpu(3));
}

TEST(Placement, AGpuIsKnownByItsUuidAndNotItsOrdinal) {
  const Placement placement({{"a", {"x"}}, {"a", {"x", "y"}}, {"a", {"y"}}, {"b", {"z"}}});
  EXPECT_EQ(placement.gpus(), 3);
  EXPECT_EQ(sites_of(placement, 3), "0:0 3:0 1:1");
}

}  // namespace
}  // namespace moe

#include "reference/bounds/exponential.hpp"

#include <gtest/gtest.h>

namespace moe::reference {
namespace {

TEST(Exponentials, AgreeWithTheCLibrary) {
  const Row z = Row::LinSpaced(20001, -690, 690);
  Row results;
  exponentials(z, 3, results);
  for (Eigen::Index i = 0; i < z.size(); ++i)
    EXPECT_NEAR(results[i] / std::exp(z[i] - 3), 1, 1e-14);
}

}  // namespace
}  // namespace moe::reference

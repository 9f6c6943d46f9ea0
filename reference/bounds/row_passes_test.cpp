#include "reference/bounds/row_passes.hpp"

#include <gtest/gtest.h>

namespace moe::reference {
namespace {

TEST(RowPasses, ExponentialsAgreeWithTheCLibrary) {
  const Row z = Row::LinSpaced(20001, -690, 690);
  Row results;
  exponentials(z, 3, results);
  for (Eigen::Index i = 0; i < z.size(); ++i)
    EXPECT_NEAR(results[i] / std::exp(z[i] - 3), 1, 1e-14);
}

TEST(RowPasses, TheSurveySeesEveryPlace) {
  for (Eigen::Index place = 0; place < 11; ++place) {
    Row values = Row::Zero(11);
    values[place] = -1e-40;
    EXPECT_EQ(survey(values).least_nonzero_size, 1e-40);
    EXPECT_EQ(survey(values).largest_size, 1e-40);
    EXPECT_FALSE(survey(values).has_nan);
    values[place] = std::nan("");
    EXPECT_TRUE(survey(values).has_nan);
  }
}

}  // namespace
}  // namespace moe::reference

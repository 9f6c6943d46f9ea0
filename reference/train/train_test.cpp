#include "reference/train/train.hpp"

#include <gtest/gtest.h>

#include <random>

#include "reference/loss_scaler/loss_scaler.hpp"
#include "reference/train/optimizer.hpp"

namespace moe::reference {
namespace {

const Bounded kNoScale = Bounded::exactly(1);

// On a grid of 2^-10, so that f32 holds each value and its neighbours.
Matrix coarse_random(std::mt19937& random, int rows, int columns) {
  return Matrix::NullaryExpr(rows, columns,
                             [&] { return static_cast<double>(random() % 2048) / 1024 - 1; });
}

TEST(Train, TheGradientMatchesFiniteDifferences) {
  std::mt19937 random(7);
  const Summation summation{kF32Format, kF32Format, 3, 5};
  const Matrix master = coarse_random(random, 4, 6);
  const Batch batch{
      coarse_random(random, 15, 6),
      Indices::NullaryExpr(15, [&] { return static_cast<int64_t>(random() % 5) - 1; }), 3};
  ASSERT_TRUE((batch.labels < 0).any());
  for (const bool mean : {false, true}) {
    const Row shares = objective_shares(batch, mean);
    const auto objective = [&](Eigen::Index element, double step) {
      Matrix moved = master;
      moved.data()[element] += step;
      const ForwardPass forward = forward_pass(moved, batch, kF32Format);
      double total = 0;
      for (int row = 0; row < 15; ++row) total += shares[row] * forward.losses[row].value.exact;
      return total;
    };
    const Gradient gradient =
        backward_pass(forward_pass(master, batch, kF32Format), batch, shares, kNoScale, summation);
    constexpr double kStep = 0x1p-16;
    for (Eigen::Index i = 0; i < master.size(); ++i) {
      EXPECT_NEAR(gradient.values[i].exact,
                  (objective(i, kStep) - objective(i, -kStep)) / (2 * kStep), 1e-8);
    }
  }
}

TEST(Train, EachOutputHasItsOwnMean) {
  const Batch batch{Matrix::Zero(9, 1), Indices{{0, -1, -1, 0, 0, -1, -1, -1, -1}}, 3};
  EXPECT_TRUE((objective_shares(batch, true) == Row{{0.5, 0, 0, 0.5, 1, 0, 0, 0, 0}}).all());
}

// DeepSpeed's model with two outputs, whose largest gradient is 1.7.
TEST(Train, OverflowIsRequiredAllowedOrForbidden) {
  const Format f16(DType::kF16);
  const Summation summation{f16, f16, 2, 1, 2};
  Batch batch{Matrix::Ones(4, 10), Indices{{1, 2, 1, 2}}, 2};
  batch.x.row(1) *= 2;
  batch.x.row(3) *= 2;
  const ForwardPass forward = forward_pass(Matrix::Constant(10, 10, 0.1), batch, f16);
  const auto under = [&](double scale) {
    return backward_pass(forward, batch, objective_shares(batch, true), Bounded::exactly(scale),
                         summation);
  };
  EXPECT_NEAR(under(1).values[20].exact, -1.7, 1e-12);
  EXPECT_TRUE(under(65536).must_overflow);
  EXPECT_TRUE(under(32768).may_overflow && !under(32768).must_overflow);
  EXPECT_FALSE(under(16384).may_overflow);
}

TEST(Optimizer, GivesPopartsWorkedExamples) {
  const Parameter start{Bounded::exactly(1), {}, {}};
  const Bounded half = Bounded::exactly(0.5);
  const Optimizer sgd{.lr = 0.1, .momentum = 0.9, .dampening = 0.1};
  const Parameter second = sgd.step(sgd.step(start, half, 1), half, 2);
  EXPECT_NEAR(second.weight.exact, 0.8695, 1e-12);
  EXPECT_NEAR(second.velocity.exact, 0.855, 1e-12);

  Optimizer adam{.adam = true, .lr = 0.1, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-6};
  EXPECT_NEAR(adam.step(start, half, 1).weight.exact, 0.9000002, 1e-7);
  adam.bias_correction = false;
  EXPECT_NEAR(adam.step(start, half, 1).weight.exact, 0.683792, 1e-6);
}

TEST(Optimizer, ClipsOnlyAboveTheNorm) {
  const BoundedMatrix gradient = BoundedMatrix::exactly(Matrix{{3, -4}});
  EXPECT_NEAR(clipped(gradient, 1, kF32Format)[1].exact, -4 / 5.000001, 1e-12);
  EXPECT_EQ(clipped(gradient, 6, kF32Format)[1].exact, -4);
}

TEST(LossScaler, DeepSpeedGrowsOneStepLaterThanTorch) {
  const auto values = [](LossScaler::Kind kind) {
    std::vector<double> found;
    for (const Bounded& scale : LossScaler{kind, 8, 2, 2, 0}.scales(
             {false, false, false, true, true, true, false, false})) {
      found.push_back(scale.exact);
    }
    return found;
  };
  using Kind = LossScaler::Kind;
  EXPECT_EQ(values(Kind::kTorch), (std::vector<double>{8, 8, 16, 16, 16, 8, 4, 4, 8}));
  EXPECT_EQ(values(Kind::kDeepSpeed), (std::vector<double>{8, 8, 8, 16, 16, 8, 4, 4, 4}));
  EXPECT_EQ(values(Kind::kStatic), std::vector<double>(9, 8));
}

}  // namespace
}  // namespace moe::reference

#include "reference/bounds/bounds.hpp"

#include <gtest/gtest.h>

#include <random>

namespace moe::reference {
namespace {

Arithmetic in_f32() { return Arithmetic(Format::named("f32")); }

// Values of f32 within ±10, often at the very ends.
Row random_logits(std::mt19937& random) {
  Row logits(1 + random() % 128);
  const double spread = 1 + static_cast<double>(random() % 40);
  for (double& z : logits) {
    z = static_cast<float>(
        std::clamp(spread * (static_cast<double>(random()) * 0x1p-31 - 1), -10.0, 10.0));
  }
  return logits;
}

TEST(Bounds, SoftmaxIsTighterThanTheUsualTolerance) {
  std::mt19937 random;
  for (int trial = 0; trial < 300; ++trial) {
    const Scores scores = in_f32().softmax(in_f32().operands(random_logits(random)));
    for (Eigen::Index e = 0; e < scores.full.value.size(); ++e) {
      const Bounded p = Format::named("f32").stored(scores.full[e]);
      ASSERT_LT(std::max(p.hi - p.value, p.value - p.lo), 1e-5 + 1e-5 * p.value);
    }
  }
}

TEST(Bounds, SoftmaxAdmitsOtherFormulas) {
  constexpr float kLog2E = 1.44269504F;
  std::mt19937 random;
  for (int trial = 0; trial < 300; ++trial) {
    const Row logits =
        (random_logits(random) + (trial % 3 == 0 ? 60 : 0)).cast<float>().cast<double>();
    const Scores scores = in_f32().softmax(in_f32().operands(logits));
    const auto largest = static_cast<float>(logits.maxCoeff());
    float unshifted_sum = 0;
    float prescaled_sum = 0;
    const auto prescaled = [&](float z) {
      return std::exp2(std::fma(z, kLog2E, -largest * kLog2E));
    };
    for (const double z : logits) {
      unshifted_sum += std::exp(static_cast<float>(z));
      prescaled_sum += prescaled(static_cast<float>(z));
    }
    ASSERT_TRUE(scores.log_sum_exp.admits(std::log(unshifted_sum)));
    for (Eigen::Index e = 0; e < logits.size(); ++e) {
      const auto z = static_cast<float>(logits[e]);
      ASSERT_TRUE(scores.full[e].admits(std::exp(z) / unshifted_sum));
      ASSERT_TRUE(scores.full[e].admits(std::exp(z - std::log(unshifted_sum))));
      ASSERT_TRUE(scores.full[e].admits(prescaled(z) * (1 / prescaled_sum)));
    }
  }
}

TEST(Bounds, AClearWinnerStaysTightAmongHugeLogits) {
  const Arithmetic bf16(Format::named("bf16"));
  const Scores scores = bf16.softmax(bf16.operands(Row{{1e30, 3e30, -kInfinity}}));
  EXPECT_LT(scores.full[0].hi, 1e-37);
  EXPECT_GT(scores.comparable(1).lo, 0.9);
  EXPECT_EQ(scores.full[2].value, 0);
}

TEST(Bounds, ZerosAddNothingToAProjectionsBound) {
  const auto error = [](int nonzeros) {
    Matrix x = Matrix::Zero(1, 1024);
    x.leftCols(nonzeros).setConstant(static_cast<float>(1.1 / nonzeros));
    const Operand weight = in_f32().operand(Matrix(Matrix::Constant(1, 1024, 0.9F)));
    return in_f32().project(in_f32().operand(x), weight, Row::Zero(1)).second(0, 0);
  };
  EXPECT_LT(error(2), 4 * 0x1p-24);
  EXPECT_GT(error(1024), 1000 * 0x1p-24);
}

TEST(Bounds, AnOutputGetsOneUlpOfItsDtype) {
  EXPECT_EQ(Format::named("bf16").stored(Bounded::exactly(1.5)).hi, 1.5 + 0x1p-7);
  EXPECT_EQ(Format::named("f16").stored(Bounded::exactly(0)).hi, 0x1p-24);
  EXPECT_TRUE(Format::named("f16").stored(Bounded::exactly(7e4)).admits(kInfinity));
  EXPECT_FALSE(Bounded::around(0, kInfinity).admits(std::nan("")));
}

}  // namespace
}  // namespace moe::reference

// A two-layer network and its gradient, bounded by their formulas and then really evaluated.
#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <random>

#include "reference/bounds/scores.hpp"

namespace moe::reference {
namespace {

// h = x w1, y = silu(h) w2, and the gradients of the sum of grad_y * y.
struct Network {
  Matrix x, w1, w2, grad_y;
};

constexpr std::array kResultNames{"y", "grad_w2", "grad_w1", "grad_x"};

// Products accumulate in f32, and every intermediate is stored in `format`.
std::array<BoundedMatrix, 4> bound_network(const Network& network, const Format& format) {
  const auto round = [&](const BoundedMatrix& m) { return rounded(m, format); };
  const auto times = [&](const BoundedMatrix& a, const BoundedMatrix& b) {
    return round(product(a, b, kF32Format));
  };
  const BoundedMatrix x = operand(network.x, format);
  const BoundedMatrix w1 = operand(network.w1, format);
  const BoundedMatrix w2 = operand(network.w2, format);
  const BoundedMatrix grad_y = operand(network.grad_y, format);

  const BoundedMatrix h = times(x, w1);
  BoundedMatrix s = h;
  for (Eigen::Index t = 0; t < h.exact.rows(); ++t) {
    s.set_row(t, rounded(sigmoid(h.row(t), kF32Format).full, format));
  }
  const BoundedMatrix a = round(h * s);
  const BoundedMatrix slope = round(s + round(a * round(s * -1 + Bounded::exactly(1))));
  const BoundedMatrix grad_h = round(times(grad_y, transposed(w2)) * slope);
  return {times(a, w2), times(transposed(a), grad_y), times(transposed(x), grad_h),
          times(grad_h, transposed(w1))};
}

enum class Order : uint8_t { kForward, kBackward, kPairwise, kAscending };

float add_in_order(std::vector<float> terms, Order order) {
  if (order == Order::kBackward) std::ranges::reverse(terms);
  if (order == Order::kAscending) std::ranges::sort(terms);
  if (order != Order::kPairwise) return std::accumulate(terms.begin(), terms.end(), 0.0F);
  for (size_t stride = 1; stride < terms.size(); stride *= 2) {
    for (size_t i = 0; i + stride < terms.size(); i += 2 * stride) terms[i] += terms[i + stride];
  }
  return terms[0];
}

constexpr int kProducts = 6;

// The same network in float or Eigen::bfloat16. Product number `faulty` loses its first term.
template <class T>
std::array<Matrix, 4> evaluate_network(const Network& network, Order order, int faulty = -1) {
  const auto round = [](const Matrix& m) -> Matrix {
    return m.unaryExpr(
        [](double v) { return double{static_cast<float>(T(static_cast<float>(v)))}; });
  };
  int number = 0;
  const auto times = [&](const Matrix& a, const Matrix& b) {
    const Eigen::Index first = number++ == faulty ? 1 : 0;
    return round(Matrix::NullaryExpr(a.rows(), b.cols(), [&](Eigen::Index i, Eigen::Index j) {
      std::vector<float> terms;
      for (Eigen::Index k = first; k < a.cols(); ++k) {
        terms.push_back(static_cast<float>(a(i, k)) * static_cast<float>(b(k, j)));
      }
      return double{add_in_order(terms, order)};
    }));
  };
  const Matrix x = round(network.x);
  const Matrix w1 = round(network.w1);
  const Matrix w2 = round(network.w2);
  const Matrix grad_y = round(network.grad_y);

  const Matrix h = times(x, w1);
  const Matrix s = round(
      h.unaryExpr([](double v) { return double{1 / (1 + std::exp(-static_cast<float>(v)))}; }));
  const Matrix a = round(h.cwiseProduct(s));
  const Matrix slope = round(s + round(a.cwiseProduct(round(1 - s.array()))));
  const Matrix grad_h = round(times(grad_y, w2.transpose()).cwiseProduct(slope));
  return {times(a, w2), times(a.transpose(), grad_y), times(x.transpose(), grad_h),
          times(grad_h, w1.transpose())};
}

Network random_network(unsigned seed) {
  std::mt19937 random(seed);
  const auto draw = [&](int rows, int columns) -> Matrix {
    return Matrix::NullaryExpr(rows, columns,
                               [&] { return static_cast<double>(random()) * 0x1p-31 - 1; });
  };
  return {draw(5, 12), draw(12, 9), draw(9, 7), draw(5, 7)};
}

bool admits_all(const BoundedMatrix& bound, const Matrix& got) {
  return (got.array() >= bound.lo.array() && got.array() <= bound.hi.array()).all();
}

template <class T>
void check_network(DType dtype) {
  // The result that each product reaches first.
  constexpr std::array<size_t, kProducts> kReached{0, 2, 0, 1, 2, 3};
  for (unsigned seed = 0; seed < 10; ++seed) {
    const Network network = random_network(seed);
    const auto bounds = bound_network(network, Format(dtype));
    for (const Order order :
         {Order::kForward, Order::kBackward, Order::kPairwise, Order::kAscending}) {
      const auto got = evaluate_network<T>(network, order);
      for (size_t i = 0; i < got.size(); ++i) {
        EXPECT_TRUE(admits_all(bounds[i], got[i])) << kResultNames[i] << ", seed " << seed;
      }
    }
    for (int faulty = 0; faulty < kProducts; ++faulty) {
      const auto got = evaluate_network<T>(network, Order::kForward, faulty);
      EXPECT_FALSE(admits_all(bounds[kReached[faulty]], got[kReached[faulty]]))
          << "product " << faulty << ", seed " << seed;
    }
  }
}

TEST(Composition, AdmitsFloatInAnyOrderAndRejectsALostTerm) { check_network<float>(DType::kF32); }

TEST(Composition, AdmitsBf16InAnyOrderAndRejectsALostTerm) {
  check_network<Eigen::bfloat16>(DType::kBF16);
}

TEST(Composition, TheBoundOfF32RejectsBf16) {
  const Network network = random_network(0);
  const auto bounds = bound_network(network, kF32Format);
  const auto got = evaluate_network<Eigen::bfloat16>(network, Order::kForward);
  for (size_t i = 0; i < got.size(); ++i) EXPECT_FALSE(admits_all(bounds[i], got[i]));
}

TEST(Composition, TheExactGradientMatchesFiniteDifferences) {
  constexpr double kStep = 1e-5;
  const Network network = random_network(0);
  const Matrix grad_w1 = bound_network(network, kF32Format)[2].exact;
  const auto objective = [&](Eigen::Index i, double step) {
    Network moved = network;
    moved.w1(i) += step;
    return bound_network(moved, kF32Format)[0].exact.cwiseProduct(network.grad_y).sum();
  };
  for (Eigen::Index i = 0; i < grad_w1.size(); i += 11) {
    EXPECT_NEAR(grad_w1(i), (objective(i, kStep) - objective(i, -kStep)) / (2 * kStep), 1e-7);
  }
}

}  // namespace
}  // namespace moe::reference

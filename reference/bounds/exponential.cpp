#include "reference/bounds/exponential.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <numbers>

#include "reference/bounds/avx2.hpp"

namespace moe::reference {
namespace {

constexpr int kTaylorTerms = 12;
constexpr std::array<double, kTaylorTerms> kInverseFactorials = [] {
  std::array<double, kTaylorTerms> values{1};
  for (int i = 1; i < kTaylorTerms; ++i) values[i] = values[i - 1] / i;
  return values;
}();

// exp(x) = 2^n exp(r), with |r| at most ln(2) / 2. It has no branch, so loops of it are vectorised.
[[gnu::always_inline]] inline double branchless_exp(double x) {
  constexpr double kRounder = 0x1.8p52;  // adding it leaves the nearest integer in the low bits
  constexpr double kLn2High = 0x1.62e42feep-1;  // short enough to multiply n exactly
  constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  const double rounded = x * std::numbers::log2e + kRounder;
  const double n = rounded - kRounder;
  const double r = (x - n * kLn2High) - n * kLn2Low;
  // Estrin's scheme, whose short chains keep the CPU busier than Horner's long one.
  const double r2 = r * r;
  const double r4 = r2 * r2;
  const auto four_terms = [&](int i) {
    const std::array<double, kTaylorTerms>& c = kInverseFactorials;
    return (c[i] + c[i + 1] * r) + (c[i + 2] + c[i + 3] * r) * r2;
  };
  const double series = four_terms(0) + (four_terms(4) + four_terms(8) * r4) * r4;
  return series * std::bit_cast<double>((std::bit_cast<uint64_t>(rounded) + 1023) << 52U);
}

}  // namespace

MOE_ALSO_AVX2 double exponentials(const Row& z, double shift, Row& results) {
  results.resize(z.size());
  const double* from = z.data();
  double* to = results.data();
  const Eigen::Index count = z.size();
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (Eigen::Index i = 0; i < count; ++i) {
    to[i] = branchless_exp(from[i] - shift);
    sum += to[i];
  }
  return sum;
}

}  // namespace moe::reference

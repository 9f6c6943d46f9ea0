#include "reference/bounds/row_passes.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#if defined(__x86_64__) && __GNUC__ >= 12 && !defined(__clang__)
#define MOE_ALSO_AVX2 __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define MOE_ALSO_AVX2
#endif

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

MOE_ALSO_AVX2 RowSurvey survey(const Row& values) {
  constexpr double kEndless = std::numeric_limits<double>::infinity();
  const double* data = values.data();
  const Eigen::Index count = values.size();
  double largest = -kEndless;
  double largest_size = 0;
  double least_size = kEndless;
  double total_size = 0;
  uint64_t bits = 0;
#pragma omp simd reduction(max : largest, largest_size) reduction(min : least_size) \
    reduction(+ : total_size) reduction(| : bits)
  for (Eigen::Index i = 0; i < count; ++i) {
    const double value = data[i];
    const double size = std::fabs(value);
    const double unless_zero = size == 0 ? kEndless : size;
    largest = value > largest ? value : largest;
    largest_size = size > largest_size ? size : largest_size;
    least_size = unless_zero < least_size ? unless_zero : least_size;
    total_size += size;
    bits |= std::bit_cast<uint64_t>(value);
  }
  return {largest, largest_size, least_size, std::isnan(total_size), std::bit_cast<double>(bits)};
}

MOE_ALSO_AVX2 Exponentials exponentials(const Row& z, double shift, Row& results) {
  results.resize(z.size());
  const double* from = z.data();
  double* to = results.data();
  const Eigen::Index count = z.size();
  double sum = 0;
  double sum_by_argument = 0;
#pragma omp simd reduction(+ : sum, sum_by_argument)
  for (Eigen::Index i = 0; i < count; ++i) {
    const double size = std::fabs(from[i]);
    const double distance = std::fabs(from[i] - shift);
    const double result = branchless_exp(from[i] - shift);
    to[i] = result;
    sum += result;
    sum_by_argument += result * (size > distance ? size : distance);
  }
  return {sum, sum_by_argument};
}

MOE_ALSO_AVX2 double largest_sum(const Row& values, double factor, const Row& offsets) {
  const double* scaled = values.data();
  const double* added = offsets.data();
  const Eigen::Index count = values.size();
  double largest = -std::numeric_limits<double>::infinity();
#pragma omp simd reduction(max : largest)
  for (Eigen::Index i = 0; i < count; ++i) {
    const double sum = scaled[i] * factor + added[i];
    largest = sum > largest ? sum : largest;
  }
  return largest;
}

}  // namespace moe::reference

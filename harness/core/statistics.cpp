#include "harness/core/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace moe {

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   place - static_cast<double>(below));
}

double mean(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double interquartile_mean(std::vector<double> values) {
  std::ranges::sort(values);
  const auto quarter = std::ssize(values) / 4;
  return mean({values.begin() + quarter, values.end() - quarter});
}

double sum_of_squares(const std::vector<double>& values) {
  const double centre = mean(values);
  double sum = 0;
  for (const double value : values) sum += (value - centre) * (value - centre);
  return sum;
}

double scaled_mad(std::vector<double> values) {
  constexpr double kToNormal = 1.4826;
  const double centre = median(values);
  for (double& value : values) value = std::abs(value - centre);
  return kToNormal * median(std::move(values));
}

}  // namespace moe

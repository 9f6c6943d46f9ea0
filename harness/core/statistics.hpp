#pragma once

#include <vector>

namespace moe {

// Interpolates between neighbours. These need at least one value.
double quantile(std::vector<double> values, double share);
inline double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }
double mean(const std::vector<double>& values);

// The mean without the lowest and the highest quarter.
double middle_mean(std::vector<double> values);

// The sum of squared distances from the mean.
double squared_spread(const std::vector<double>& values);

// A standard deviation that a few wild values do not move, from the median absolute deviation.
double robust_deviation(std::vector<double> values);

}  // namespace moe

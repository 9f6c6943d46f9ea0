#pragma once

#include <vector>

namespace moe {

// These all need at least one value. A quantile interpolates linearly between the nearest two.
double quantile(std::vector<double> values, double share);
inline double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }
double mean(const std::vector<double>& values);

// The mean without the lowest and the highest quarter.
double interquartile_mean(std::vector<double> values);

// The sum of squared deviations from the mean.
double sum_of_squares(const std::vector<double>& values);

// The median absolute deviation, scaled to equal the standard deviation of a normal distribution.
double scaled_mad(std::vector<double> values);

}  // namespace moe

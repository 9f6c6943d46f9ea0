// The loops in which judging spends most of its time. Eigen is built for the oldest x86-64, so
// these are written out, and built a second time for CPUs with AVX2.
#pragma once

#include <Eigen/Core>
#include <cstdint>

namespace moe::reference {

using Row = Eigen::ArrayXd;

struct RowSurvey {
  double largest;
  double largest_size;
  double least_nonzero_size;
  bool has_nan;
  double all_digits;  // has a 1 in every bit where some value does
};

RowSurvey survey(const Row& values);

struct Exponentials {
  double sum;
  double sum_by_argument;  // each times the larger of |z - shift| and |z|
};

// exp(z - shift), within 1e-14 of its size. No argument may be past ±700.
Exponentials exponentials(const Row& z, double shift, Row& results);

// The largest of values * factor + offsets.
double largest_sum(const Row& values, double factor, const Row& offsets);

}  // namespace moe::reference

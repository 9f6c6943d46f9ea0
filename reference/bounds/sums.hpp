// Sums and matrix products, in any order of addition.
#pragma once

#include <vector>

#include "reference/bounds/rounding.hpp"

namespace moe::reference {

// Partial sums rounded to a 16-bit format: any order of 17 terms, or a tree of 65,536.
inline constexpr double kMostNarrowAdditions = 16;

// The error of adding `terms` values, relative to the sum of their magnitudes.
double sum_error(double terms, const Format& compute);
// The relative error of dividing by such a sum, if no term is negative.
double normalization_error(double terms, const Format& compute);

// part / (part + rest), for values that are not negative, in a sum of `terms`.
Bounded normalized(const Bounded& part, const Bounded& rest, double terms, const Format& compute);

// `scale` times a sum of `terms` that are not negative, with a few more roundings for a mean.
Bounded scaled_sum(const Bounded& sum, double terms, double scale, const Format& compute);

// For each term, the sum of all the others, found without subtracting.
std::vector<Bounded> sums_of_others(const std::vector<Bounded>& terms);

// |exact| plus the larger error.
Matrix magnitudes(const BoundedMatrix& x);

// The terms of a matrix product, before anything is rounded.
struct Terms {
  BoundedMatrix sum;  // with the errors that the operands carry
  Matrix magnitude;   // the most that the terms' magnitudes can sum to
};
Terms terms_of_product(const BoundedMatrix& a, const BoundedMatrix& b);

// Their sum, if computing it errs by up to relative * magnitude + absolute.
BoundedMatrix summed(const Terms& terms, double relative, double absolute);

// a b + bias, accumulated in f32. Each term, their sum and the result may be rounded to `compute`.
// The bias is added to every row, unless it is empty. Overflow is left to the caller.
BoundedMatrix product(const BoundedMatrix& a, const BoundedMatrix& b, const Format& compute,
                      const BoundedRow& bias = {});

}  // namespace moe::reference

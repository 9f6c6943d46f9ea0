// Values with their errors, and exact arithmetic on them. docs/bounds.md shows how to use them.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

namespace moe::reference {

using Row = Eigen::ArrayXd;
using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Exact values, and the least and greatest that legal arithmetic can make of each.
template <class Storage>
struct BoundedOf {
  Storage exact{};
  Storage lo{};
  Storage hi{};

  static BoundedOf exactly(const Storage& values) { return {values, values, values}; }
  static BoundedOf around(const Storage& values, const Storage& error) {
    return {values, values - error, values + error};
  }

  // Of one number.
  bool admits(double got) const { return got >= lo && got <= hi; }  // false for NaN
  double magnitude() const { return std::max(std::abs(lo), std::abs(hi)); }
  double error_towards(double got) const { return got < exact ? exact - lo : hi - exact; }

  // Of a row, or of a matrix in row-major order.
  BoundedOf<double> operator[](Eigen::Index i) const { return {exact(i), lo(i), hi(i)}; }
  void set(Eigen::Index i, const BoundedOf<double>& x) {
    exact(i) = x.exact;
    lo(i) = x.lo;
    hi(i) = x.hi;
  }

  // Of a matrix.
  BoundedOf<Row> row(Eigen::Index i) const { return {exact.row(i), lo.row(i), hi.row(i)}; }
  void set_row(Eigen::Index i, const BoundedOf<Row>& x) {
    exact.row(i) = x.exact;
    lo.row(i) = x.lo;
    hi.row(i) = x.hi;
  }
};

using Bounded = BoundedOf<double>;
using BoundedRow = BoundedOf<Row>;
using BoundedMatrix = BoundedOf<Matrix>;

// Element i of a row or a matrix, with or without bounds. One number stands for every element.
template <class T>
auto element(const T& x, Eigen::Index i) {
  if constexpr (requires { x.exact.size(); }) {
    return x[i];
  } else if constexpr (requires { x.size(); }) {
    return x(i);
  } else {
    return x;
  }
}

// Applies a function of numbers to each element. The others have the shape of x, or are numbers.
template <class Function, class Storage, class... Others>
inline BoundedOf<Storage> elementwise(Function f, BoundedOf<Storage> x, const Others&... others) {
  if constexpr (std::is_same_v<Storage, double>) {
    return f(x, others...);
  } else {
    for (Eigen::Index i = 0; i < x.exact.size(); ++i) x.set(i, f(x[i], element(others, i)...));
    return x;
  }
}

// f(x), for a function that never decreases. It is given whole rows or matrices.
template <class Function, class Storage>
BoundedOf<Storage> increasing(Function f, const BoundedOf<Storage>& x) {
  return {f(x.exact), f(x.lo), f(x.hi)};
}

// Adds an error to each end, unless that is infinite. Each element may have its own `absolute`.
template <class Storage, class Absolute>
inline BoundedOf<Storage> widened(BoundedOf<Storage> x, double relative, const Absolute& absolute) {
  const auto widen = [relative](const Bounded& a, double own_absolute) {
    const auto error = [&](double end) {
      return std::isinf(end) ? 0 : relative * std::abs(end) + own_absolute;
    };
    return Bounded{a.exact, a.lo - error(a.lo), a.hi + error(a.hi)};
  };
  return elementwise(widen, std::move(x), absolute);
}

template <class Storage, class Other>
inline BoundedOf<Storage> operator+(BoundedOf<Storage> x, const BoundedOf<Other>& y) {
  const auto add = [](const Bounded& a, const Bounded& b) {
    return Bounded{a.exact + b.exact, a.lo + b.lo, a.hi + b.hi};
  };
  return elementwise(add, std::move(x), y);
}

inline Bounded& operator+=(Bounded& x, const Bounded& y) { return x = x + y; }

template <class Storage>
inline BoundedOf<Storage> operator*(BoundedOf<Storage> x, double factor) {
  const auto scale = [factor](const Bounded& a) -> Bounded {
    if (factor == 0) return {a.exact * factor, 0, 0};
    if (factor < 0) return {a.exact * factor, a.hi * factor, a.lo * factor};
    return {a.exact * factor, a.lo * factor, a.hi * factor};
  };
  return elementwise(scale, std::move(x));
}

template <class Storage, class Other>
BoundedOf<Storage> operator-(BoundedOf<Storage> x, BoundedOf<Other> y) {
  return std::move(x) + std::move(y) * -1;
}

// Element by element. The matrix product is in sums.hpp.
template <class Storage, class Other>
inline BoundedOf<Storage> operator*(BoundedOf<Storage> x, const BoundedOf<Other>& y) {
  const auto multiply = [](const Bounded& a, const Bounded& b) {
    // An infinite end stands for a large number, so its product with 0 is 0.
    const auto times = [](double p, double q) { return p == 0 || q == 0 ? 0 : p * q; };
    const auto [least, most] =
        std::minmax({times(a.lo, b.lo), times(a.lo, b.hi), times(a.hi, b.lo), times(a.hi, b.hi)});
    return Bounded{a.exact * b.exact, least, most};
  };
  return elementwise(multiply, std::move(x), y);
}

inline BoundedMatrix transposed(const BoundedMatrix& x) {
  return {x.exact.transpose(), x.lo.transpose(), x.hi.transpose()};
}

// The rest take numbers. `elementwise` applies them to rows and matrices.

inline Bounded squared(const Bounded& x) {
  const double nearest = std::clamp(0.0, x.lo, x.hi);
  return {x.exact * x.exact, nearest * nearest, x.magnitude() * x.magnitude()};
}

inline Bounded minimum(const Bounded& x, const Bounded& y) {
  return {std::min(x.exact, y.exact), std::min(x.lo, y.lo), std::min(x.hi, y.hi)};
}

inline Bounded maximum(const Bounded& x, const Bounded& y) {
  return {std::max(x.exact, y.exact), std::max(x.lo, y.lo), std::max(x.hi, y.hi)};
}

inline Bounded nonnegative(const Bounded& x) { return maximum(x, {}); }

// x, widened to admit all that y does.
inline Bounded hull(const Bounded& x, const Bounded& y) {
  return {x.exact, std::min(x.lo, y.lo), std::max(x.hi, y.hi)};
}

// How far apart two exact values can be while rounding still reverses their order.
inline double gap_allowed(const Bounded& larger, const Bounded& smaller) {
  return (larger.exact - larger.lo) + (smaller.hi - smaller.exact);
}

}  // namespace moe::reference

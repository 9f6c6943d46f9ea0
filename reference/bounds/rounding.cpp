#include "reference/bounds/rounding.hpp"

#include "reference/bounds/avx2.hpp"

namespace moe::reference {
namespace {

MOE_ALSO_AVX2 void find_ends(const double* values, double* lo, double* hi, Eigen::Index count,
                             const Format format) {
#pragma omp simd
  for (Eigen::Index i = 0; i < count; ++i) {
    const double value = values[i];
    const double error = operand_error(value, format);
    lo[i] = value - error;
    hi[i] = value + error;
  }
}

template <class Storage>
BoundedOf<Storage> operands(Storage values, const Format& format) {
  Storage lo(values.rows(), values.cols());
  Storage hi(values.rows(), values.cols());
  find_ends(values.data(), lo.data(), hi.data(), values.size(), format);
  return {std::move(values), std::move(lo), std::move(hi)};
}

}  // namespace

BoundedRow operand(Row values, const Format& format) { return operands(std::move(values), format); }

BoundedMatrix operand(Matrix values, const Format& format) {
  return operands(std::move(values), format);
}

}  // namespace moe::reference

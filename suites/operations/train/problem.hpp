// A `train` case in the reference's terms.
#pragma once

#include "reference/train/optimizer.hpp"
#include "reference/train/train.hpp"
#include "suites/common/eigen_views.hpp"
#include "suites/common/judging.hpp"
#include "suites/operations/train/spec.hpp"

namespace moe::train {

// A part of the global batch.
struct MicroBatch {
  size_t rank;
  int64_t index;  // among the rank's
  int64_t first_row;
  int64_t rows;  // its samples times the outputs
};

struct Problem {
  explicit Problem(const CaseData& case_data);

  // In the order [accumulation, rank, sample].
  reference::Batch batch(int64_t step) const;

  const Tensor* output(size_t rank, std::string_view name) const {
    return find(data.ranks[rank].outputs, name);
  }
  // One step of an output that has a value for each parameter.
  reference::Matrix at_step(const Tensor& tensor, int64_t step) const {
    return read_rows(tensor, step * classes, classes);
  }
  // What those values may have been before they were stored.
  reference::BoundedMatrix before_storing(const Tensor& tensor, int64_t step) const {
    return stored(reference::BoundedMatrix::exactly(at_step(tensor, step)),
                  reference::Format(tensor.dtype()));
  }
  // With `clips` false, the gradient as it is.
  reference::BoundedMatrix clipped(reference::BoundedMatrix gradient, bool clips = true) const {
    return reference::clipped(std::move(gradient), clips ? clip_norm : 0, summation.gradient);
  }
  // The micro-batch's index among all those of its rank.
  int64_t micro_step(int64_t step, const MicroBatch& part) const {
    return step * accumulation + part.index;
  }
  int64_t parameters() const { return classes * width; }
  // What the reference holds while it bounds one step; many times the step's tensors.
  uint64_t bytes_of_bounds() const;
  Location parameter_location(size_t rank, int64_t step, int64_t parameter) const;

  const CaseData& data;
  int64_t steps;
  int64_t accumulation;
  int64_t outputs;
  int64_t classes;
  int64_t width;
  bool mean;
  double clip_norm;
  std::vector<MicroBatch> micro_batches;
  reference::Summation summation;
  reference::Optimizer optimizer;
};

}  // namespace moe::train

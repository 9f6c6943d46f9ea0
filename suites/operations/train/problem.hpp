// A `train` case in the reference's terms.
#pragma once

#include "harness/cases/case_data.hpp"
#include "reference/train/optimizer.hpp"
#include "reference/train/train.hpp"
#include "suites/common/judging.hpp"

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
  // With `clips` false, the gradient as it is.
  std::vector<reference::Bounded> clipped(std::vector<reference::Bounded> gradient,
                                          bool clips = true) const {
    return reference::clipped(std::move(gradient), clips ? clip_norm : 0,
                              arithmetic.clipping_error());
  }
  int64_t parameters() const { return classes * width; }
  // What the reference holds while it bounds one step; many times the step's tensors.
  uint64_t bytes_of_bounds() const;
  Place parameter_place(size_t rank, int64_t step, int64_t parameter) const;

  const CaseData& data;
  int64_t steps;
  int64_t accumulation;
  int64_t outputs;
  int64_t classes;
  int64_t width;
  bool mean;
  double clip_norm;
  std::vector<MicroBatch> micro_batches;
  reference::TrainingArithmetic arithmetic;
  reference::Optimizer optimizer;
};

}  // namespace moe::train

#include "suites/operations/train/problem.hpp"

namespace moe::train {
namespace {

const Tensor& x_of(const CaseData& data, size_t rank = 0) {
  return data.ranks[rank].inputs.at("x");
}

reference::Summation summation_of(const CaseData& data) {
  int64_t micro_batch = 0;
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    micro_batch = std::max(micro_batch, x_of(data, rank).extent(2));
  }
  const DType weights = data.ranks[0].inputs.at("weight").dtype();
  return {.model = reference::Format(weights == DType::kF64 ? DType::kF32 : weights),
          .gradient = reference::Format(data.attributes[kGradientDType]),
          .outputs = static_cast<double>(x_of(data).extent(3)),
          .micro_batch = static_cast<double>(micro_batch),
          .accumulation = static_cast<double>(x_of(data).extent(1)),
          .ranks = static_cast<double>(data.ranks.size()),
          .mean = data.attributes[kReduction] == Reduction::kMean,
          .slices = static_cast<double>(data.attributes[kSerialization])};
}

reference::Optimizer optimizer_of(const Settings& attributes) {
  return {.adam = attributes[kOptimizer] == OptimizerKind::kAdam,
          .lr = attributes[kLearningRate],
          .momentum = attributes[kMomentum],
          .dampening = attributes[kDampening],
          .beta1 = attributes[kBeta1],
          .beta2 = attributes[kBeta2],
          .eps = attributes[kAdamEps],
          .bias_correction = attributes[kBiasCorrection],
          .weight_decay = attributes[kWeightDecay]};
}

}  // namespace

Problem::Problem(const CaseData& case_data)
    : data(case_data),
      steps(x_of(data).extent(0)),
      accumulation(x_of(data).extent(1)),
      outputs(x_of(data).extent(3)),
      classes(data.ranks[0].inputs.at("weight").extent(0)),
      width(x_of(data).extent(4)),
      mean(data.attributes[kReduction] == Reduction::kMean),
      clip_norm(data.attributes[kClipNorm]),
      summation(summation_of(data)),
      optimizer(optimizer_of(data.attributes)) {
  int64_t first_row = 0;
  for (int64_t index = 0; steps > 0 && index < accumulation; ++index) {
    for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
      micro_batches.push_back({rank, index, first_row, x_of(data, rank).extent(2) * outputs});
      first_row += micro_batches.back().rows;
    }
  }
}

reference::Batch Problem::batch(int64_t step) const {
  const int64_t rows = micro_batches.back().first_row + micro_batches.back().rows;
  reference::Batch whole{reference::Matrix(rows, width), reference::Indices(rows), outputs};
  for (const MicroBatch& part : micro_batches) {
    const int64_t first = micro_step(step, part) * part.rows;
    x_of(data, part.rank)
        .read(first * width, {&whole.x(part.first_row, 0), static_cast<size_t>(part.rows * width)});
    const Tensor& labels = data.ranks[part.rank].inputs.at("labels");
    for (int64_t row = 0; row < part.rows; ++row) {
      whole.labels[part.first_row + row] = labels.integer(first + row);
    }
  }
  return whole;
}

uint64_t Problem::bytes_of_bounds() const {
  if (steps == 0) return 0;
  const int64_t rows = micro_batches.back().first_row + micro_batches.back().rows;
  return rows * (96 * classes + 24 * width + 200) + 300 * parameters();
}

Location Problem::parameter_location(size_t rank, int64_t step, int64_t parameter) const {
  return Location::on_rank(data, rank)
      .at("step", step)
      .at("class", parameter / width)
      .at("column", parameter % width);
}

}  // namespace moe::train

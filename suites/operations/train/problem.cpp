#include "suites/operations/train/problem.hpp"

namespace moe::train {
namespace {

const Tensor& x_of(const CaseData& data, size_t rank = 0) {
  return data.ranks[rank].inputs.at("x");
}

reference::TrainingArithmetic arithmetic_of(const CaseData& data) {
  int64_t micro_batch = 0;
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    micro_batch = std::max(micro_batch, x_of(data, rank).extent(2));
  }
  return {format_of(data.ranks[0].inputs.at("weight").dtype()),
          reference::Format::named(data.attributes.text("gradient_dtype")),
          {static_cast<double>(x_of(data).extent(3)), static_cast<double>(micro_batch),
           static_cast<double>(x_of(data).extent(1)), static_cast<double>(data.ranks.size()),
           data.attributes.text("reduction") == "mean",
           static_cast<double>(data.attributes.integer("serialization"))}};
}

reference::Optimizer optimizer_of(const Settings& attributes) {
  return {.adam = attributes.text("optimizer") == "adam",
          .lr = attributes.real("lr"),
          .momentum = attributes.real("momentum"),
          .dampening = attributes.real("dampening"),
          .beta1 = attributes.real("beta1"),
          .beta2 = attributes.real("beta2"),
          .eps = attributes.real("eps"),
          .bias_correction = attributes.flag("bias_correction"),
          .weight_decay = attributes.real("weight_decay")};
}

}  // namespace

Problem::Problem(const CaseData& case_data)
    : data(case_data),
      steps(x_of(data).extent(0)),
      accumulation(x_of(data).extent(1)),
      outputs(x_of(data).extent(3)),
      classes(data.ranks[0].inputs.at("weight").extent(0)),
      width(x_of(data).extent(4)),
      mean(data.attributes.text("reduction") == "mean"),
      clip_norm(data.attributes.real("clip_norm")),
      arithmetic(arithmetic_of(data)),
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
    const int64_t first = (step * accumulation + part.index) * part.rows;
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
  return rows * (64 * classes + 24 * width + 200) + 300 * parameters();
}

Place Problem::parameter_place(size_t rank, int64_t step, int64_t parameter) const {
  return Place::on_rank(data, rank)
      .at("step", step)
      .at("class", parameter / width)
      .at("column", parameter % width);
}

}  // namespace moe::train

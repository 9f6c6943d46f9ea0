// Every value is a function of its place in the global batch, so all splits get the same data.
#include "suites/common/designs.hpp"
#include "suites/operations/train/spec.hpp"

namespace moe::train {
namespace {

class GlobalData {
 public:
  GlobalData(const Settings& axes, const RandomStream& random)
      : design_(axes[kInput]),
        ignored_(axes[kIgnored]),
        dtype_(axes[kModelDType]),
        steps_(axes[kSteps]),
        batch_(axes[kBatch]),
        outputs_(axes[kOutputs]),
        classes_(axes[kClasses]),
        width_(axes[kWidth]),
        weights_(random.fork("weight")),
        values_(random.fork("x")),
        labels_(random.fork("labels")),
        holes_(random.fork("ignored")) {}

  double weight(int64_t row, int64_t column) {
    const int64_t index = row * width_ + column;
    if (design_ == "deepspeed") return 0.1;
    if (design_ == "uniform") return weights_.uniform(index);
    return weights_.bell(index) / std::sqrt(static_cast<double>(width_));
  }

  double x(int64_t step, int64_t sample, int64_t output, int64_t column) {
    const int64_t index = row(step, sample, output) * width_ + column;
    if (design_ == "deepspeed") return static_cast<double>(output + 1);
    if (design_ == "uniform") return values_.uniform(index);
    // Only the last sample, so only the last micro-batch of the last rank.
    if (step % 3 == 1 && sample == batch_ - 1 && column == width_ - 1) {
      if (design_ == "spike") return dtype_ == DType::kF16 ? 2000 : 1e36;
      if (design_ == "infinite") return std::numeric_limits<double>::infinity();
    }
    return values_.bell(index) * (design_ == "tiny" ? 0x1p-20 : design_ == "confident" ? 40 : 1);
  }

  int64_t label(int64_t step, int64_t sample, int64_t output) {
    if (is_ignored(step, sample, output)) return -1;
    return design_ == "deepspeed" ? output + 1 : labels_.below(row(step, sample, output), classes_);
  }

 private:
  int64_t row(int64_t step, int64_t sample, int64_t output) const {
    return (step * batch_ + (design_ == "repeated" ? 0 : sample)) * outputs_ + output;
  }

  bool is_ignored(int64_t step, int64_t sample, int64_t output) {
    if (ignored_ == "ragged") {
      return holes_.below((step * batch_ + sample) * outputs_ + output, batch_) < sample;
    }
    if (ignored_ == "first_half") return sample < batch_ / 2;
    if (ignored_ == "short_last_step") return step == steps_ - 1 && 2 * sample >= batch_;
    if (ignored_ == "all_but_one") return sample != (step + output) % batch_;
    if (ignored_ == "all_but_last") return sample != batch_ - 1;
    if (ignored_ == "all") return true;
    return ignored_ == "first_output" ? output == 0 : ignored_ == "second_step" && step == 1;
  }

  std::string design_;
  std::string ignored_;
  DType dtype_;
  int64_t steps_;
  int64_t batch_;
  int64_t outputs_;
  int64_t classes_;
  int64_t width_;
  RandomStream weights_;
  RandomStream values_;
  RandomStream labels_;
  RandomStream holes_;
};

}  // namespace

void generate_inputs(const Settings& axes, const RandomStream& random, CaseData& data) {
  GlobalData global(axes, random);
  const DType dtype = axes[kModelDType];
  const int64_t ranks = axes[kRanks];
  const int64_t accumulation = axes[kAccumulation];
  const int64_t micro_batch = axes[kBatch] / (accumulation * ranks);
  const int64_t outputs = axes[kOutputs];
  const Shape samples{axes[kSteps], accumulation, micro_batch, outputs};
  Shape x_shape = samples;
  x_shape.push_back(axes[kWidth]);
  const Tensor weight = generate(dtype, {axes[kClasses], axes[kWidth]},
                                 [&](int64_t c, int64_t k) { return global.weight(c, k); });

  for (int64_t rank = 0; rank < ranks; ++rank) {
    // The global order is [step, accumulation, rank, sample].
    const auto step = [&](int64_t own) { return own / (accumulation * micro_batch); };
    const auto sample = [&](int64_t own) {
      return (own / micro_batch % accumulation * ranks + rank) * micro_batch + own % micro_batch;
    };
    const auto x = [&](int64_t row, int64_t column) {
      return global.x(step(row / outputs), sample(row / outputs), row % outputs, column);
    };
    const auto label = [&](int64_t own, int64_t output) {
      return static_cast<double>(global.label(step(own), sample(own), output));
    };
    data.ranks[rank].inputs = {{"weight", weight},
                               {"x", generate(dtype, x_shape, x)},
                               {"labels", generate(axes[kLabelDType], samples, label)}};
  }
  apply_layout(axes[kMemory], data);
}

}  // namespace moe::train

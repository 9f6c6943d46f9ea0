// Every value is a function of its place in the global batch, so all splits get the same data.
#include "suites/common/contract.hpp"
#include "suites/common/designs.hpp"
#include "suites/operations/loss_scaler/scaler_rules.hpp"
#include "suites/operations/train/spec.hpp"

namespace moe::train {
namespace {

class GlobalData {
 public:
  GlobalData(const Settings& axes, const RandomStream& random)
      : design_(axes.text("input")),
        ignored_(axes.text("ignored")),
        dtype_(parse_dtype(axes.text("dtype"))),
        steps_(axes.integer("steps")),
        batch_(axes.integer("batch")),
        outputs_(axes.integer("outputs")),
        classes_(axes.integer("classes")),
        width_(axes.integer("width")),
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

std::vector<Field> data_axes() {
  return {
      Field::integer("steps", 0, kMaxSteps).mandatory(),
      Field::integer("batch", 1, kMaxTokens).mandatory(),
      Field::integer("outputs", 1, 1024).by_default(1),
      Field::integer("classes", 1, kMaxExperts).mandatory(),
      Field::integer("width", 1, kMaxExperts).mandatory(),
      Field::choice("dtype", {"f32", "f16", "bf16"}),
      Field::choice("input", {"normal", "uniform", "deepspeed", "repeated", "tiny", "confident",
                              "spike", "infinite"}),
      Field::choice("ignored", {"none", "ragged", "first_half", "short_last_step", "all_but_one",
                                "first_output", "second_step", "all", "all_but_last"}),
      Field::choice("index_dtype", {"i64", "i32"}),
      layout_axis("memory")};
}

CaseData generate_inputs(const Settings& axes, const RandomStream& random) {
  GlobalData global(axes, random);
  const DType dtype = parse_dtype(axes.text("dtype"));
  const int64_t ranks = axes.integer("ranks");
  const int64_t accumulation = axes.integer("accumulation");
  const int64_t micro_batch = axes.integer("batch") / (accumulation * ranks);
  const int64_t outputs = axes.integer("outputs");
  const Shape samples{axes.integer("steps"), accumulation, micro_batch, outputs};
  Shape x_shape = samples;
  x_shape.push_back(axes.integer("width"));
  const Tensor weight = generate(dtype, {axes.integer("classes"), axes.integer("width")},
                                 [&](int64_t c, int64_t k) { return global.weight(c, k); });

  CaseData data;
  data.attributes = attributes_among(axes, operation().attributes);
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
    data.ranks.emplace_back().inputs = {
        {"weight", weight},
        {"x", generate(dtype, x_shape, x)},
        {"labels", generate(parse_dtype(axes.text("index_dtype")), samples, label)}};
  }
  apply_layout(axes.text("memory"), data);
  return data;
}

}  // namespace moe::train

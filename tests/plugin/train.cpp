#include <algorithm>
#include <cmath>

#include "tests/plugin/optimizer.hpp"
#include "tests/plugin/scaler.hpp"

namespace variants {
namespace {

// Any tensor, by the index of a packed copy.
class Flat {
 public:
  explicit Flat(const moe_tensor* tensor) : tensor_(tensor) {}

  float get(int64_t index) const { return Table(&element(index)).single(0, 0); }
  void set(int64_t index, float value) const {
    if (tensor_ != nullptr) Table(&element(index)).set(0, 0, value);
  }
  void set_row(int64_t row, const Floats& values) const {
    for (int64_t i = 0; i < std::ssize(values); ++i) set(row * std::ssize(values) + i, values[i]);
  }

 private:
  const moe_tensor& element(int64_t index) const {
    scalar_ = *tensor_;
    scalar_.ndim = 0;
    for (int d = tensor_->ndim; d-- > 0; index /= tensor_->shape[d]) {
      scalar_.byte_offset +=
          index % tensor_->shape[d] * tensor_->strides[d] * scalar_.dtype.bits / 8;
    }
    return scalar_;
  }

  const moe_tensor* tensor_;
  mutable moe_tensor scalar_{};
};

const char* format_name(moe_dtype dtype) {
  return dtype.code == MOE_BFLOAT ? "bf16" : dtype.bits == 16 ? "f16" : "f32";
}

// Under `low_precision`, whatever the contract lets be rounded is.
class Trainer {
 public:
  explicit Trainer(const moe_call& call)
      : call_(call),
        shape_(moe_input(&call, "x")->shape),
        accumulation_(shape_[1]),
        outputs_(shape_[3]),
        rows_(shape_[2] * outputs_),
        width_(shape_[4]),
        classes_(moe_input(&call, "weight")->shape[0]),
        mean_(moe_is(&call, "reduction", "mean") != 0),
        x_(moe_input(&call, "x")),
        labels_(moe_input(&call, "labels")),
        model_(format_name(moe_input(&call, "weight")->dtype)),
        inner_(plays("low_precision") ? model_ : Arithmetic("f32")),
        storage_(moe_find_attribute(&call, "gradient_dtype")->text),
        scale_(call),
        state_{Floats(classes_ * width_), Floats(classes_ * width_), Floats(classes_ * width_)} {
    const Flat weight(moe_input(&call, "weight"));
    for (int64_t i = 0; i < classes_ * width_; ++i) state_.weights[i] = weight.get(i);
  }

  void run() {
    output("scale").set(0, scale_.value());
    for (int64_t step = 0; step < shape_[0]; ++step) {
      finish_step(step, scaled_gradient(step));
      output("scale").set(step + 1, scale_.value());
      output("weights").set_row(step, state_.weights);
      output("velocity").set_row(step, state_.velocity);
      output("variance").set_row(step, state_.variance);
    }
  }

 private:
  Flat output(const char* name) const { return Flat(moe_output(&call_, name)); }
  float applied_scale() const { return plays("scale_not_applied") ? 1 : scale_.value(); }

  Floats count_labels(int64_t first_part, int64_t parts) const {
    Floats counts(outputs_);
    for (int64_t row = first_part * rows_; row < (first_part + parts) * rows_; ++row) {
      counts[row % outputs_] += labels_.get(row) >= 0 ? 1 : 0;
    }
    return counts;
  }

  // What each output's summed loss in one micro-batch is divided by.
  Floats divisors(int64_t step, int64_t part, const Floats& global) const {
    if (!mean_) return Floats(outputs_, 1);
    const auto times = [](Floats values, int64_t factor) {
      for (float& value : values) value *= static_cast<float>(factor);
      return values;
    };
    const Floats own = count_labels(part, 1);
    const bool is_short = own == Floats(outputs_, static_cast<float>(shape_[2])) &&
                          count_labels((step + 1) * accumulation_ - 1, 1) == Floats(outputs_, 0);
    if (plays("mean_of_means") || (plays("short_window_full_divisor") && is_short)) {
      return times(own, accumulation_ * call_.world_size);
    }
    if (plays("mean_of_rank_means")) {
      return times(count_labels(step * accumulation_, accumulation_), call_.world_size);
    }
    if (plays("divided_twice")) return times(global, accumulation_);
    if (plays("wrong_when_unsplit") && accumulation_ * call_.world_size == 1)
      return times(global, 2);
    return plays("divided_by_outputs") ? times(global, outputs_) : global;
  }

  Floats log_probs(int64_t row) const {
    Floats z(classes_);
    for (int64_t i = 0; i < classes_ * width_; ++i) {
      z[i / width_] += model_.round(state_.weights[i]) * x_.get(row * width_ + i % width_);
    }
    for (float& logit : z) logit = inner_.round(logit);
    const float largest = std::ranges::max(z);
    float sum = 0;
    for (const float logit : z) sum += Arithmetic("f32").exp(logit - largest);
    const float log_sum = inner_.round(std::log(inner_.round(sum)));
    for (float& logit : z) logit = inner_.round(inner_.round(logit - largest) - log_sum);
    return z;
  }

  // Adds one output's part of a micro-batch's gradient, and returns its loss.
  float backward(int64_t part, int64_t out, float divisor, Floats& gradient) const {
    Floats own(gradient.size());
    float loss = 0;
    float count = 0;
    for (int64_t row = part * rows_ + out; row < (part + 1) * rows_; row += outputs_) {
      if (plays("sample_index_of_16_bits") && row - part * rows_ > UINT16_MAX) break;
      Floats p = log_probs(row);
      const auto label = static_cast<int64_t>(labels_.get(row));
      loss -= label >= 0 ? p[label] : 0;
      count += label >= 0 ? 1 : 0;
      for (float& value : p) value = inner_.round(std::exp(value));
      output("probs").set_row(row, p);
      const float factor = inner_.round(applied_scale() / divisor);
      for (int64_t i = 0; label >= 0 && i < classes_ * width_; ++i) {
        const float d = inner_.round(p[i / width_] * factor - (i / width_ == label ? factor : 0));
        own[i] += d * x_.get(row * width_ + i % width_);
      }
    }
    if (plays("last_output_only")) std::ranges::fill(gradient, 0);
    for (size_t i = 0; i < own.size(); ++i)
      gradient[i] = inner_.round(gradient[i] + inner_.round(own[i]));
    return inner_.round(mean_ ? loss / std::max(count, plays("mean_of_nothing") ? 0.0F : 1.0F)
                              : loss);
  }

  Floats micro_batch_gradient(int64_t part, const Floats& divisor) const {
    Floats gradient(classes_ * width_);
    float total = 0;
    for (int64_t out = 0; out < outputs_; ++out) {
      const float loss = backward(part, out, divisor[out], gradient);
      output("losses").set(part * outputs_ + out, loss);
      total = inner_.round(total + loss);
    }
    if (plays("reports_scaled_loss")) total *= scale_.value();
    output("scaled_loss")
        .set(part, inner_.round(total / static_cast<float>(mean_ ? accumulation_ : 1)));
    return gradient;
  }

  Floats scaled_gradient(int64_t step) const {
    Floats global = count_labels(step * accumulation_, accumulation_);
    sum_over_ranks(call_, global);
    const bool narrow = plays("accumulates_in_model_dtype") || plays("scale_not_applied");
    const Arithmetic& storage = narrow ? model_ : storage_;
    Floats total(classes_ * width_);
    for (int64_t i = 0; i < accumulation_; ++i) {
      const int64_t part = step * accumulation_ + (plays("shuffled") ? accumulation_ - 1 - i : i);
      Floats gradient = micro_batch_gradient(part, divisors(step, part, global));
      if (i == accumulation_ - 1 && plays("last_micro_batch_late")) {
        sum_over_ranks(call_, total);
        for (float& g : gradient) g *= static_cast<float>(call_.world_size);
      }
      for (size_t j = 0; j < total.size(); ++j)
        total[j] = storage.round(total[j] + storage.round(gradient[j]));
    }
    return total;
  }

  bool overflows(const Floats& gradient) const {
    const float missing = scale_.value() / applied_scale();
    return std::ranges::any_of(
        gradient, [&](float g) { return !std::isfinite(storage_.round(g * missing)); });
  }

  void finish_step(int64_t step, Floats gradient) {
    // A rank that skips on its own never joins the others.
    const bool alone = plays("overflow_flag_local") && overflows(gradient);
    if (!alone && !plays("last_micro_batch_late")) sum_over_ranks(call_, gradient);
    const bool skip = overflows(gradient) && !plays("never_skips");
    const float old_scale = applied_scale();
    scale_.update(skip);
    output("skipped").set(step, skip ? 1 : 0);
    if (skip && plays("skipped_step_counts")) ++state_.steps;
    if (skip && plays("skipped_step_decays")) state_.update(call_, Floats(gradient.size()));
    if (skip) return;
    if (plays("clips_while_scaled")) clip(call_, gradient);
    for (float& g : gradient) g /= plays("unscales_by_new_scale") ? scale_.value() : old_scale;
    if (plays("doubles_every_gradient")) std::ranges::for_each(gradient, [](float& g) { g *= 2; });
    output("unclipped_gradient").set_row(step, gradient);
    if (!plays("clips_while_scaled")) clip(call_, gradient);
    output("gradient").set_row(step, gradient);
    state_.update(call_, gradient);
  }

  const moe_call& call_;
  const int64_t* shape_;
  int64_t accumulation_;
  int64_t outputs_;
  int64_t rows_;
  int64_t width_;
  int64_t classes_;
  bool mean_;
  Flat x_;
  Flat labels_;
  Arithmetic model_;
  Arithmetic inner_;
  Arithmetic storage_;
  DynamicScale scale_;
  MasterWeights state_;
};

}  // namespace

void prepare_train(moe_call& call) {
  for (size_t i = 0; i < call.output_count; ++i) {
    moe_argument& output = *call.outputs[i];
    const std::string_view name = output.name;
    if (gives_optional(name) || name == "skipped") output.produced = 1;
    if (plays("shuffled") && name.ends_with("gradient"))
      output.produced = name == "gradient" ? 0 : 1;
    if (plays("other_ties"))
      output.tensor.dtype = {name == "skipped" ? uint8_t{MOE_INT} : uint8_t{MOE_FLOAT}, 64, 1};
    const bool is_state = name == "weights" || name == "velocity" || name == "variance";
    if (name != "skipped" && plays(is_state ? "narrow_master_weights" : "low_precision")) {
      output.tensor.dtype = {MOE_BFLOAT, 16, 1};
    }
  }
}

int run_train(const moe_call& call) {
  Trainer(call).run();
  return MOE_OK;
}

}  // namespace variants

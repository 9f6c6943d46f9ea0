#include "tests/plugin/train/legal.hpp"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "tests/plugin/common/collectives.hpp"

namespace variants::train {
namespace {

Flat flat_output(const Trainer& t, const char* name) { return Flat(moe_output(&t.call, name)); }

// ---- One micro-batch ----

std::vector<int64_t> rows_of(const Trainer& t, int64_t micro_batch, int64_t output) {
  std::vector<int64_t> rows(t.samples);
  for (int64_t i = 0; i < t.samples; ++i) rows[i] = micro_batch * t.rows + i * t.outputs + output;
  return rows;
}

Floats log_probabilities(const Trainer& t, int64_t row) {
  Floats z(t.classes);
  for (int64_t i = 0; i < t.classes * t.width; ++i) {
    z[i / t.width] += t.model.round(t.state.weights[i]) * t.x.get(row * t.width + i % t.width);
  }
  for (float& logit : z) logit = t.math.round(logit);
  const float largest = std::ranges::max(z);
  float sum = 0;
  for (const float logit : z) sum += Arithmetic(Format::kF32).exp(logit - largest);
  const float log_sum = t.math.round(std::log(t.math.round(sum)));
  for (float& logit : z) logit = t.math.round(t.math.round(logit - largest) - log_sum);
  return z;
}

struct Pass {
  float loss;
  Floats gradient;  // of `factor` times the summed loss
};

Pass forward_and_backward(const Trainer& t, const std::vector<int64_t>& rows, float factor) {
  Floats gradient(t.classes * t.width);
  float loss = 0;
  float labels = 0;
  for (const int64_t row : rows) {
    const Floats log_p = log_probabilities(t, row);
    Floats p = log_p;
    for (float& value : p) value = t.math.round(std::exp(value));
    flat_output(t, "probs").set_row(row, p);
    const auto label = static_cast<int64_t>(t.labels.get(row));
    if (label < 0) continue;
    loss -= log_p[label];
    ++labels;
    for (int64_t i = 0; i < t.classes * t.width; ++i) {
      const float d = t.math.round(p[i / t.width] * factor - (i / t.width == label ? factor : 0));
      gradient[i] += d * t.x.get(row * t.width + i % t.width);
    }
  }
  return {t.math.round(t.mean ? steps.mean_loss(loss, labels) : loss), gradient};
}

Floats micro_batch_gradient(const Trainer& t, int64_t micro_batch, const Floats& step_labels) {
  const Floats divisors =
      t.mean ? steps.divisors(t, micro_batch, step_labels) : Floats(t.outputs, 1);
  std::vector<Floats> gradients;
  float total = 0;
  for (int64_t out = 0; out < t.outputs; ++out) {
    const float factor = t.math.round(steps.loss_scale(t) / divisors[out]);
    const Pass pass = forward_and_backward(t, steps.rows_of(t, micro_batch, out), factor);
    flat_output(t, "losses").set(micro_batch * t.outputs + out, pass.loss);
    total = t.math.round(total + pass.loss);
    gradients.push_back(pass.gradient);
  }
  const auto parts = static_cast<float>(t.mean ? t.accumulation : 1);
  const float scaled_loss = t.math.round(steps.reported_loss(t, total) / parts);
  flat_output(t, "scaled_loss").set(micro_batch, scaled_loss);
  return steps.sum_outputs(t, gradients);
}

Floats sum_outputs(const Trainer& t, const std::vector<Floats>& gradients) {
  return sum_in(t.math, gradients);
}

// ---- One step ----

Floats sum_micro_batches(const Trainer& t, const std::vector<Floats>& gradients) {
  return sum_in(t.storage, gradients);
}

Floats scaled_gradient(const Trainer& t, int64_t step) {
  const int64_t first = step * t.accumulation;
  Floats step_labels = count_labels(t, first, t.accumulation);
  sum_over_ranks(t.call, step_labels);
  std::vector<Floats> gradients(t.accumulation);
  for (int64_t i = 0; i < t.accumulation; ++i) {
    gradients[i] = micro_batch_gradient(t, first + i, step_labels);
  }
  Floats total = steps.sum_micro_batches(t, gradients);
  steps.sum_ranks(t, total);
  return total;
}

bool overflows(const Trainer& t, const Floats& gradient) {
  return std::ranges::any_of(gradient, [&](float g) { return !std::isfinite(t.storage.round(g)); });
}

void unscale(const Trainer&, Floats& gradient, float scale) {
  for (float& g : gradient) g /= scale;
}

void take_step(Trainer& t, int64_t step) {
  const float scale = steps.loss_scale(t);
  Floats gradient = scaled_gradient(t, step);
  const bool overflow = steps.overflows(t, gradient);
  t.scale.update(overflow);
  flat_output(t, "skipped").set(step, overflow ? 1 : 0);
  if (overflow) {
    steps.skip(t);
    return;
  }
  steps.unscale(t, gradient, scale);
  flat_output(t, "unclipped_gradient").set_row(step, gradient);
  steps.clip(t.call, gradient);
  flat_output(t, "gradient").set_row(step, gradient);
  optimizer::update(t.call, t.state, gradient);
}

}  // namespace

constexpr Steps legal{
    .loss_scale = [](const Trainer& t) { return t.scale.value(); },
    .divisors = [](const Trainer&, int64_t, const Floats& step_labels) { return step_labels; },
    .rows_of = rows_of,
    .mean_loss = [](float sum, float labels) { return sum / std::max(labels, 1.0F); },
    .reported_loss = [](const Trainer&, float total) { return total; },
    .sum_outputs = sum_outputs,
    .sum_micro_batches = sum_micro_batches,
    .sum_ranks = [](const Trainer& t, Floats& gradient) { sum_over_ranks(t.call, gradient); },
    .overflows = overflows,
    .skip = [](Trainer&) {},
    .unscale = unscale,
    .clip = optimizer::clip,
};
Steps steps = legal;

// With a static scale this output is optional, but the steps are skipped all the same.
void prepare(moe_call& call) { moe_produce(&call, "skipped"); }

void run(const moe_call& call) {
  Trainer t{call};
  flat_output(t, "scale").set(0, t.scale.value());
  for (int64_t step = 0; step < t.shape[0]; ++step) {
    take_step(t, step);
    flat_output(t, "scale").set(step + 1, t.scale.value());
    flat_output(t, "weights").set_row(step, t.state.weights);
    flat_output(t, "velocity").set_row(step, t.state.velocity);
    flat_output(t, "variance").set_row(step, t.state.variance);
  }
}

Format model_format(const moe_call& call) {
  const moe_dtype dtype = moe_input(&call, "weight")->dtype;
  if (dtype.code == MOE_BFLOAT) return Format::kBF16;
  return dtype.bits == 16 ? Format::kF16 : Format::kF32;
}

optimizer::State initial_state(const moe_call& call) {
  const moe_tensor* weight = moe_input(&call, "weight");
  const Floats zeros(weight->shape[0] * weight->shape[1]);
  optimizer::State state{zeros, zeros, zeros};
  for (int64_t i = 0; i < std::ssize(zeros); ++i) state.weights[i] = Flat(weight).get(i);
  return state;
}

bool is_optimizer_state(const moe_call& call, const moe_argument& output) {
  const std::string_view name = output.name;
  return std::string_view(call.operation) == "train" &&
         (name == "weights" || name == "velocity" || name == "variance");
}

Floats count_labels(const Trainer& t, int64_t first_micro_batch, int64_t micro_batches) {
  Floats counts(t.outputs);
  const int64_t first = first_micro_batch * t.rows;
  for (int64_t row = first; row < first + micro_batches * t.rows; ++row) {
    if (t.labels.get(row) >= 0) ++counts[row % t.outputs];
  }
  return counts;
}

void add_to(Floats& total, const Floats& gradient, const Arithmetic& format) {
  for (size_t i = 0; i < total.size(); ++i) {
    total[i] = format.round(total[i] + format.round(gradient[i]));
  }
}

Floats sum_in(const Arithmetic& format, const std::vector<Floats>& gradients) {
  Floats total(gradients.at(0).size());
  for (const Floats& gradient : gradients) add_to(total, gradient, format);
  return total;
}

}  // namespace variants::train

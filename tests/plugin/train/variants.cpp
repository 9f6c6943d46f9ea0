#include <algorithm>

#include "tests/plugin/common/collectives.hpp"
#include "tests/plugin/common/tamper.hpp"
#include "tests/plugin/common/variant.hpp"
#include "tests/plugin/train/legal.hpp"

namespace variants::train {
namespace {

template <class Number>
Floats times(Floats values, Number factor) {
  for (float& value : values) value *= static_cast<float>(factor);
  return values;
}

// ---- What a mean is divided by ----

// Into how many micro-batches a step is split, over all ranks.
int64_t splits(const Trainer& t) { return t.accumulation * t.call.world_size; }

int64_t first_of_step(const Trainer& t, int64_t micro_batch) {
  return micro_batch - micro_batch % t.accumulation;
}

// The micro-batches' means are averaged, whatever their numbers of labels.
VARIANT(mean_of_means) {
  steps.divisors = [](const Trainer& t, int64_t micro_batch, const Floats&) {
    return times(count_labels(t, micro_batch, 1), splits(t));
  };
}

// The ranks' means are averaged, whatever their numbers of labels.
VARIANT(mean_of_rank_means) {
  steps.divisors = [](const Trainer& t, int64_t micro_batch, const Floats&) {
    return times(count_labels(t, first_of_step(t, micro_batch), t.accumulation), t.call.world_size);
  };
}

// A step whose data runs out early is still divided by the full number of micro-batches.
VARIANT(short_window_full_divisor) {
  steps.divisors = [](const Trainer& t, int64_t micro_batch, const Floats& step_labels) {
    const Floats own = count_labels(t, micro_batch, 1);
    const Floats last = count_labels(t, first_of_step(t, micro_batch) + t.accumulation - 1, 1);
    const bool is_full = own == Floats(t.outputs, static_cast<float>(t.samples));
    const bool ends_early = last == Floats(t.outputs, 0);
    return is_full && ends_early ? times(own, splits(t)) : step_labels;
  };
}

// The mean over the whole step is divided again by the number of micro-batches.
VARIANT(divided_twice) {
  steps.divisors = [](const Trainer& t, int64_t, const Floats& step_labels) {
    return times(step_labels, t.accumulation);
  };
}

// The outputs' losses are averaged, though they should be summed.
VARIANT(divided_by_outputs) {
  steps.divisors = [](const Trainer& t, int64_t, const Floats& step_labels) {
    return times(step_labels, t.outputs);
  };
}

// The gradient is halved, but only in a step that is not split.
VARIANT(wrong_when_unsplit) {
  steps.divisors = [](const Trainer& t, int64_t, const Floats& step_labels) {
    return times(step_labels, splits(t) == 1 ? 2 : 1);
  };
}

// The loss of a micro-batch with no labels is 0/0.
VARIANT(mean_of_nothing) {
  steps.mean_loss = [](float sum, float labels) { return sum / labels; };
}

// ---- Summing gradients ----

// Rows of a micro-batch past the 65,536th are left out.
VARIANT(sample_index_of_16_bits) {
  steps.rows_of = [](const Trainer& t, int64_t micro_batch, int64_t output) {
    std::vector<int64_t> rows = legal.rows_of(t, micro_batch, output);
    std::erase_if(rows, [&](int64_t row) { return row % t.rows > UINT16_MAX; });
    return rows;
  };
}

// Each output's gradient overwrites that of the one before.
VARIANT(last_output_only) {
  steps.sum_outputs = [](const Trainer& t, const std::vector<Floats>& gradients) {
    return legal.sum_outputs(t, {gradients.back()});
  };
}

// Micro-batches are summed in the model's dtype, whatever `gradient_dtype` says.
VARIANT(accumulates_in_model_dtype) {
  steps.sum_micro_batches = [](const Trainer& t, const std::vector<Floats>& gradients) {
    return sum_in(t.model, gradients);
  };
}

// The all-reduce comes before the last micro-batch, so each rank adds only its own.
VARIANT(last_micro_batch_late) {
  steps.sum_micro_batches = [](const Trainer& t, const std::vector<Floats>& gradients) {
    Floats total(gradients.back().size());
    for (size_t i = 0; i + 1 < gradients.size(); ++i) add_to(total, gradients[i], t.storage);
    sum_over_ranks(t.call, total);
    add_to(total, times(gradients.back(), t.call.world_size), t.storage);
    return total;
  };
  steps.sum_ranks = [](const Trainer&, Floats&) {};
}

// ---- The loss scale ----

// The gradient is computed unscaled in the model's dtype, where it underflows. Overflows are
// reported as if it had been scaled.
VARIANT(scale_not_applied) {
  accumulates_in_model_dtype();
  steps.loss_scale = [](const Trainer&) { return 1.0F; };
  steps.overflows = [](const Trainer& t, const Floats& gradient) {
    return legal.overflows(t, times(gradient, t.scale.value()));
  };
}

// The reported loss includes the loss scale.
VARIANT(reports_scaled_loss) {
  give_output("scaled_loss");
  steps.reported_loss = [](const Trainer& t, float total) { return total * t.scale.value(); };
}

// The gradient is divided by the next step's scale.
VARIANT(unscales_by_new_scale) {
  steps.unscale = [](const Trainer& t, Floats& gradient, float) {
    legal.unscale(t, gradient, t.scale.value());
  };
}

// The gradient is twice what it should be, however the step is split.
VARIANT(doubles_every_gradient) {
  steps.unscale = [](const Trainer& t, Floats& gradient, float scale) {
    legal.unscale(t, gradient, scale);
    gradient = times(gradient, 2);
  };
}

// The gradient is clipped before it is unscaled.
VARIANT(clips_while_scaled) {
  steps.unscale = [](const Trainer& t, Floats& gradient, float scale) {
    legal.clip(t.call, gradient);
    legal.unscale(t, gradient, scale);
  };
  steps.clip = [](const moe_call&, Floats&) {};
}

// ---- Skipped steps ----

// A gradient that has overflowed is applied.
VARIANT(never_skips) {
  steps.overflows = [](const Trainer&, const Floats&) { return false; };
}

// A rank that overflows skips the step without telling the others, here and in `loss_scaler`.
VARIANT(overflow_flag_local) {
  steps.sum_ranks = [](const Trainer& t, Floats& gradient) {
    if (!legal.overflows(t, gradient)) legal.sum_ranks(t, gradient);
  };
  loss_scaler::steps.on_any_rank = [](const moe_call&, bool overflow) { return overflow; };
}

// A skipped step counts in Adam's bias correction.
VARIANT(skipped_step_counts) {
  steps.skip = [](Trainer& t) { ++t.state.updates; };
}

// A skipped step runs the optimizer on a gradient of zero, so the weights still decay.
VARIANT(skipped_step_decays) {
  steps.skip = [](Trainer& t) {
    optimizer::update(t.call, t.state, Floats(t.state.weights.size()));
  };
}

// ---- Outputs ----

// The master weights and the optimizer's moments are given in bf16.
VARIANT(narrow_master_weights) {
  edit_outputs([](const moe_call& call, moe_argument& output) {
    if (is_optimizer_state(call, output)) output.tensor.dtype = {MOE_BFLOAT, 16, 1};
  });
}

}  // namespace
}  // namespace variants::train

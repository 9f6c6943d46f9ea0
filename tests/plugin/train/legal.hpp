#pragma once

#include "tests/plugin/common/arithmetic.hpp"
#include "tests/plugin/loss_scaler/legal.hpp"
#include "tests/plugin/train/optimizer.hpp"

namespace variants::train {

Format model_format(const moe_call& call);
optimizer::State initial_state(const moe_call& call);

// The problem, and the state that training changes. Micro-batches are numbered through all steps.
// A row is one output of one sample, and rows are numbered through all micro-batches.
struct Trainer {
  const moe_call& call;
  const int64_t* shape = moe_input(&call, "x")->shape;
  int64_t accumulation = shape[1];
  int64_t samples = shape[2];
  int64_t outputs = shape[3];
  int64_t width = shape[4];
  int64_t rows = samples * outputs;  // of a micro-batch
  int64_t classes = input(call, "weight").extent(0);
  bool mean = moe_is(&call, "reduction", "mean") != 0;
  Flat x{moe_input(&call, "x")};
  Flat labels{moe_input(&call, "labels")};

  Arithmetic model{model_format(call)};
  Arithmetic math = working_arithmetic(model_format(call));
  Arithmetic storage{format_attribute(call, "gradient_dtype")};  // of the accumulated gradient

  loss_scaler::LossScale scale{call};
  optimizer::State state = initial_state(call);
};

struct Steps {
  // ---- One micro-batch ----
  float (*loss_scale)(const Trainer&);
  // What each output's summed loss is divided by, for a mean. `step_labels` counts each output's
  // labels over the whole step and all ranks.
  Floats (*divisors)(const Trainer&, int64_t micro_batch, const Floats& step_labels);
  std::vector<int64_t> (*rows_of)(const Trainer&, int64_t micro_batch, int64_t output);
  float (*mean_loss)(float sum, float labels);
  // The sum of the outputs' losses, as it goes into `scaled_loss`.
  float (*reported_loss)(const Trainer&, float total);
  Floats (*sum_outputs)(const Trainer&, const std::vector<Floats>& gradients);

  // ---- One step, in this order ----
  Floats (*sum_micro_batches)(const Trainer&, const std::vector<Floats>& gradients);
  void (*sum_ranks)(const Trainer&, Floats& gradient);
  bool (*overflows)(const Trainer&, const Floats& gradient);
  // After an overflow, in place of the next two and the optimizer.
  void (*skip)(Trainer&);
  void (*unscale)(const Trainer&, Floats& gradient, float scale);
  void (*clip)(const moe_call&, Floats& gradient);
};
extern const Steps legal;
extern Steps steps;

void prepare(moe_call& call);
void run(const moe_call& call);

bool is_optimizer_state(const moe_call& call, const moe_argument& output);
// For each output, on this rank.
Floats count_labels(const Trainer& t, int64_t first_micro_batch, int64_t micro_batches);
void add_to(Floats& total, const Floats& gradient, const Arithmetic& format);
Floats sum_in(const Arithmetic& format, const std::vector<Floats>& gradients);

}  // namespace variants::train

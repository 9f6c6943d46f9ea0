#include "suites/operations/train/spec.hpp"

#include "harness/core/errors.hpp"
#include "suites/common/contract.hpp"
#include "suites/operations/loss_scaler/scaler_rules.hpp"

namespace moe::train {
namespace {

std::vector<Field> what_attributes() {
  return concatenate(
      {Field::choice("reduction", {"mean", "sum"}),
       Field::choice("optimizer", {"sgd", "adam"}).mandatory(), Field::real("lr", 0).mandatory(),
       Field::real("momentum", 0).by_default(0.0), Field::real("dampening", 0, 1).by_default(0.0),
       Field::real("beta1", 0, 1).by_default(0.9), Field::real("beta2", 0, 1).by_default(0.999),
       Field::real("eps", 0).by_default(1e-8), Field::flag("bias_correction", true),
       Field::real("weight_decay", 0).by_default(0.0), Field::real("clip_norm", 0).by_default(0.0),
       Field::choice("gradient_dtype", {"f32", "f16", "bf16"})},
      scaler_attributes());
}

std::vector<Field> how_attributes() {
  return {Field::choice("mean_strategy", {"post", "running"}),
          Field::choice("momentum_storage", {"separate", "combined"}),
          Field::choice("serialization_mode", {"unroll", "loop"}),
          Field::choice("step_launch", {"host", "device"}),
          Field::integer("serialization", 1, kMaxTokens).by_default(1)};
}

// A grid need not name an optimizer.
std::vector<Field> grid_axes() {
  std::vector<Field> what = what_attributes();
  for (Field& field : what) {
    field.required = false;
    if (field.name == "optimizer") field.fallback = "sgd";
    if (field.name == "lr") field.fallback = 0.1;
  }
  return concatenate(
      concatenate(data_axes(), what),
      concatenate(how_attributes(),
                  {Field::integer("accumulation", 1, kMaxTokens).by_default(1), ranks_field()}));
}

void check_settings(const Settings& settings, int64_t micro_batch) {
  read_scaler(settings);
  for (const char* beta : {"beta1", "beta2"}) {
    if (static_cast<float>(settings.real(beta)) < 1) continue;
    bad_input("{} is {}; it must be below 1 in f32", beta, settings.real(beta));
  }
  const double least = std::numeric_limits<float>::min();
  if (settings.text("optimizer") == "adam" && settings.real("eps") < least) {
    bad_input("eps is {}; it must be positive in f32, or a gradient of 0 gives 0/0",
              settings.real("eps"));
  }
  if (settings.real("clip_norm") > 0 && settings.real("clip_norm") < least) {
    bad_input("clip_norm is {}; it must be 0, or positive in f32", settings.real("clip_norm"));
  }
  if (micro_batch % settings.integer("serialization") != 0) {
    bad_input("serialization {} does not divide the micro-batch of {} samples",
              settings.integer("serialization"), micro_batch);
  }
}

void check_train_axes(const Settings& axes) {
  const int64_t batch = axes.integer("batch");
  const int64_t parts = axes.integer("accumulation") * axes.integer("ranks");
  if (batch % parts != 0) {
    bad_input("accumulation {} times {} ranks does not divide the batch of {} samples",
              axes.integer("accumulation"), axes.integer("ranks"), batch);
  }
  check_settings(axes, batch / parts);
  const int64_t widest = std::max(axes.integer("width"), axes.integer("classes"));
  element_count({axes.integer("steps"), batch, axes.integer("outputs"), widest});
  element_count({axes.integer("steps"), axes.integer("classes"), axes.integer("width")});
  if (axes.text("input") == "deepspeed" && axes.integer("outputs") >= axes.integer("classes")) {
    bad_input("the input 'deepspeed' gives output {} that label, but there are only {} classes",
              axes.integer("outputs"), axes.integer("classes"));
  }
  if (axes.text("momentum_storage") == "combined" && axes.text("optimizer") != "sgd") {
    bad_input("momentum_storage 'combined' is a path of sgd, not of {}", axes.text("optimizer"));
  }
  if (axes.text("mean_strategy") == "running" && axes.text("reduction") != "mean") {
    bad_input("mean_strategy 'running' is a path of the reduction mean, not of sum");
  }
}

double train_footprint(const Settings& axes) {
  const auto size = [&](const char* axis) { return static_cast<double>(axes.integer(axis)); };
  // The reference holds about as much as ten more steps.
  return 4 * (size("steps") + 10) *
         (size("batch") * size("outputs") * (size("width") + size("classes") + 8) +
          5 * size("ranks") * size("classes") * size("width"));
}

void check_rank_inputs(const CaseData& data, size_t rank) {
  const Tensors& inputs = data.ranks[rank].inputs;
  const Tensor& weight = inputs.at("weight");
  const Tensor& x = inputs.at("x");
  const std::string x_label = data.label(rank, "in.x");
  require_dimensions(data.label(rank, "in.weight"), weight, "[C, D]", 2);
  require_dimensions(x_label, x, "[S, A, M, O, D]", 5);
  const Shape& first = data.ranks[0].inputs.at("x").shape();
  require_shape(x_label, x, "[S, A, M, O, D], with the D of the weight and rank 0's S, A and O",
                {{first[0], first[1], x.extent(2), first[3], weight.extent(1)}});
  const Shape samples(x.shape().begin(), x.shape().end() - 1);
  require_shape(data.label(rank, "in.labels"), inputs.at("labels"), "[S, A, M, O]", {samples});
  if (weight.size() == 0 || element_count({samples.begin() + 1, samples.end()}) == 0) {
    bad_input("only S may be 0, but '{}' is {} and the weight {}", x_label, to_string(x.shape()),
              to_string(weight.shape()));
  }
  check_settings(data.attributes, x.extent(2));
  require_finite(data.label(rank, "in.weight"), weight, 0, weight.size());
  require_range(data.label(rank, "in.labels"), inputs.at("labels"), 0, inputs.at("labels").size(),
                -1, static_cast<double>(weight.extent(0) - 1),
                fmt::format("a class from 0 to {}, or -1 to ignore", weight.extent(0) - 1));
  if (digest(weight) != digest(data.ranks[0].inputs.at("weight"))) {
    bad_input("'{}' differs from rank 0's; all ranks start from one model",
              data.label(rank, "in.weight"));
  }
}

std::vector<OutputSpec> train_outputs(const CaseData& data, size_t rank) {
  const Shape& x = data.ranks[rank].inputs.at("x").shape();
  const int64_t classes = data.ranks[rank].inputs.at("weight").extent(0);
  const Shape per_step{x[0], classes, x[4]};
  const auto real = [](const char* name, const Shape& shape, bool required) {
    return OutputSpec{name, DTypeClass::kFloat, DType::kF32, shape, required};
  };
  std::vector<OutputSpec> specs{real("losses", {x[0], x[1], x[3]}, true),
                                real("gradient", per_step, true),
                                real("unclipped_gradient", per_step, false),
                                real("weights", per_step, true),
                                real("scaled_loss", {x[0], x[1]}, false),
                                real("probs", {x[0], x[1], x[2], x[3], classes}, false),
                                real("velocity", per_step, false),
                                real("variance", per_step, false)};
  specs[1].substitute = "unclipped_gradient";

  std::ranges::copy(scaler_outputs(x[0], data.attributes.text("scaler") != "static"),
                    std::back_inserter(specs));
  return specs;
}

}  // namespace

const Operation& operation() {
  static const Operation described{
      .name = "train",
      .attributes = concatenate(concatenate(what_attributes(), how_attributes()), {ranks_field()}),
      .inputs = {{"weight"}, {"x"}, {"labels", DTypeClass::kInteger}},
      .axes = grid_axes(),
      .how_axes = {"memory", "mean_strategy", "momentum_storage", "serialization_mode",
                   "step_launch", "serialization", "accumulation", "ranks"},
      .check_axes = check_train_axes,
      .footprint = train_footprint,
      .generate = generate_inputs,
      .check_inputs =
          [](const CaseData& data) {
            for (size_t rank = 0; rank < data.ranks.size(); ++rank) check_rank_inputs(data, rank);
          },
      .outputs = train_outputs,
      .judge = judge,
      .traffic = whole_tensors_of<train_outputs>,
      .cuts = cuts,
      .communicates = [](const CaseData& data) { return data.ranks.size() > 1; },
  };
  return described;
}

}  // namespace moe::train

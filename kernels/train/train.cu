// The training loop, on the host.
#include "kernels/train/train.cuh"

#include "kernels/common/peers.cuh"
#include "kernels/operations.cuh"

namespace moe::kernels::MOE_BACKEND {
namespace {

constexpr moe_dtype kFloat32{MOE_FLOAT, 32, 1};
// Rows and counts are 32-bit, with room for a last warp's overshoot.
constexpr int64_t kMaxRowsInStep = int64_t{1} << 25;
// With more, too little of the gradient is left in a combined velocity to report it.
constexpr double kMostCombinedDampening = 0.9;

Samples samples_of(const moe_tensor& tensor) {
  const int64_t* strides = tensor.strides;
  return {{moe_data(&tensor), tensor.dtype, 1, strides[tensor.ndim - 1], true, false},
          {strides[0], strides[1], strides[2], strides[3]}};
}

Optimizer optimizer_of(const moe_call& call) {
  const bool adam = moe_is(&call, "optimizer", "adam") != 0;
  const auto complement = [&](const char* name) {
    return static_cast<float>(1 - moe_real(&call, name, 0));
  };
  return {adam,
          small_integer(call, "bias_correction") != 0,
          single(call, "lr"),
          single(call, adam ? "beta1" : "momentum"),
          complement(adam ? "beta1" : "dampening"),
          single(call, "beta2"),
          complement("beta2"),
          single(call, "eps"),
          single(call, "weight_decay"),
          single(call, "clip_norm")};
}

Training describe_training(const moe_call& call) {
  const moe_tensor& x = *moe_input(&call, "x");
  const moe_tensor& weight = *moe_input(&call, "weight");
  const auto is = [&](const char* name, const char* value) {
    return moe_is(&call, name, value) != 0;
  };
  Training t{};
  t.steps = static_cast<int>(x.shape[0]);
  t.accumulation = static_cast<int>(x.shape[1]);
  t.micro_batch = static_cast<int>(x.shape[2]);
  t.outputs = static_cast<int>(x.shape[3]);
  t.classes = static_cast<int>(weight.shape[0]);
  t.width = static_cast<int>(weight.shape[1]);
  t.ranks = call.world_size;
  t.slices = small_integer(call, "serialization");
  t.mean = is("reduction", "mean");
  t.looped = is("serialization_mode", "loop");
  t.combined = is("momentum_storage", "combined");
  // As in PopART, a combined velocity takes each gradient already divided.
  t.running_mean = t.mean && !t.combined && is("mean_strategy", "running");
  t.optimizer = optimizer_of(call);
  t.gradient_precision = {is("gradient_dtype", "f32")   ? kFloat32
                          : is("gradient_dtype", "f16") ? moe_dtype{MOE_FLOAT, 16, 1}
                                                        : moe_dtype{MOE_BFLOAT, 16, 1}};
  t.model.precision = {weight.dtype.bits == 16 ? weight.dtype : kFloat32};
  t.accumulator.precision = t.combined ? Precision{kFloat32} : t.gradient_precision;
  t.first_weights = view_of(&weight);
  t.x = samples_of(x);
  t.labels = samples_of(*moe_input(&call, "labels"));
  t.host_scaler = initial_scaler(call);
  return t;
}

Training plan_training(const moe_call& call, Workspace& workspace) {
  Training t = describe_training(call);
  t.losses = output_data<float>(call, "losses");
  t.scaled_loss = output_data<float>(call, "scaled_loss");
  t.probs = output_data<float>(call, "probs");
  t.gradient = output_data<float>(call, "gradient");
  t.unclipped_gradient = output_data<float>(call, "unclipped_gradient");
  t.weights = output_data<float>(call, "weights");
  t.velocity = output_data<float>(call, "velocity");
  t.variance = output_data<float>(call, "variance");
  t.skipped = output_data<uint8_t>(call, "skipped");
  t.scale = output_data<float>(call, "scale");
  for (Stored* array : {&t.model, &t.accumulator}) {
    array->data = workspace.take<char>(t.parameters() * (array->precision.dtype.bits / 8));
  }
  t.counts = workspace.take<int32_t>(int64_t{t.steps} * t.outputs);
  t.overflows = workspace.take<int32_t>(t.steps);
  t.activations = workspace.take<float>(int64_t{t.looped ? t.slice_rows() : t.rows()} * t.classes);
  t.sample_losses = workspace.take<float>(int64_t{t.accumulation} * t.rows());
  t.partials = workspace.take<float>(t.parameters() * (t.looped ? 1 : t.slices));
  t.squares = workspace.take<float>(norm_blocks(t));
  if (moe_is(&call, "step_launch", "device") != 0) t.device_scaler = workspace.take<Scaler>(1);
  return t;
}

void enqueue_gradient(void* stream, const Peers& peers, Training t) {
  for (t.part = 0; t.part < t.accumulation; ++t.part) {
    for (int slice = 0; slice < (t.looped ? t.slices : 1); ++slice) {
      launch_logits(stream, t, slice);
      launch_cross_entropy(stream, t, slice);
      launch_weight_gradient(stream, t, slice);
    }
    launch_accumulate(stream, t);
  }
  launch_losses(stream, t);
  peers.in_group([&] {
    peers.all_reduce(t.accumulator.data, t.parameters(), t.accumulator.precision.dtype, MOE_SUM);
    peers.all_reduce(t.overflows + t.step, 1, kInt32, MOE_MAX);
  });
  launch_unscale(stream, t);
}

// As DeepSpeed does it: the host waits for the flag, and then decides.
void step_from_host(void* stream, const Peers& peers, Training& t) {
  int32_t overflow = 0;
  // A copy to pageable memory blocks, past any deadline, until the stream's earlier work is done.
  peers.synchronize();
  check(runtime().copy_to_host(&overflow, t.overflows + t.step, sizeof(overflow), stream));
  peers.synchronize();
  (overflow != 0 ? launch_keep_state : launch_update)(stream, t);
  t.host_scaler.advance(overflow != 0);
}

const char* why_training_is_declined(const moe_call& call) {
  const int64_t* x = moe_input(&call, "x")->shape;
  const int64_t largest = std::max({x[0], x[4], moe_input(&call, "weight")->shape[0]});
  if (largest > kMaxRowsInStep || x[1] * x[2] * x[3] > kMaxRowsInStep / call.world_size) {
    return "more than 2^25 steps, classes, columns or rows in a step";
  }
  if (moe_is(&call, "momentum_storage", "combined") == 0) return nullptr;
  if (moe_is(&call, "optimizer", "sgd") == 0) return "only sgd has a combined momentum storage";
  const bool too_damped = moe_real(&call, "dampening", 0) > kMostCombinedDampening;
  return too_damped ? "a combined momentum storage with a dampening above 0.9" : nullptr;
}

}  // namespace

int prepare_train(moe_call& call) {
  if (const char* reason = why_training_is_declined(call)) {
    return moe_report(&call, MOE_DECLINED, reason);
  }
  for (size_t i = 0; i < call.output_count; ++i) call.outputs[i]->produced = 1;
  Workspace workspace(nullptr);
  plan_training(call, workspace);
  call.workspace_bytes = workspace.used();
  call.synchronizes = moe_is(&call, "step_launch", "host");
  return MOE_OK;
}

void run_train(const moe_call& call) {
  Workspace workspace(call.workspace);
  Training t = plan_training(call, workspace);
  const Peers peers(call);
  clear(call.stream, t.overflows, t.steps);
  launch_start(call.stream, t);
  launch_count_labels(call.stream, t);
  peers.all_reduce(t.counts, int64_t{t.steps} * t.outputs, kInt32, MOE_SUM);
  for (t.step = 0; t.step < t.steps; ++t.step) {
    enqueue_gradient(call.stream, peers, t);
    if (t.device_scaler != nullptr) {
      launch_update(call.stream, t);
    } else {
      step_from_host(call.stream, peers, t);
    }
    launch_finish_step(call.stream, t);
  }
}

}  // namespace moe::kernels::MOE_BACKEND

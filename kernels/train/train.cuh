// What the kernels of `train` share. A row is one output of one sample.
#pragma once

#include "kernels/common/reduce.cuh"
#include "kernels/common/view.cuh"
#include "kernels/loss_scaler/scaler.cuh"

namespace moe::kernels::MOE_BACKEND {

// A float format that is chosen at run time, and an array of it.
struct Precision {
  moe_dtype dtype;

  __host__ __device__ bool is_bfloat() const { return dtype.code == MOE_BFLOAT; }
  __device__ __forceinline__ float round(float value) const {
    if (dtype.bits == 32) return value;
    return is_bfloat() ? to_float(__float2bfloat16_rn(value)) : to_float(__float2half_rn(value));
  }
  __device__ __forceinline__ bool overflows(float value) const {
    return !(fabsf(round(value)) <= FLT_MAX);
  }
};

struct Stored {
  void* data;
  Precision precision;

  __device__ __forceinline__ float get(int64_t i) const {
    if (precision.dtype.bits == 32) return static_cast<const float*>(data)[i];
    return precision.is_bfloat() ? to_float(static_cast<const __nv_bfloat16*>(data)[i])
                                 : to_float(static_cast<const __half*>(data)[i]);
  }
  __device__ __forceinline__ void set(int64_t i, float value) const {
    if (precision.dtype.bits == 32) return assign(static_cast<float*>(data)[i], value);
    if (precision.is_bfloat()) return assign(static_cast<__nv_bfloat16*>(data)[i], value);
    assign(static_cast<__half*>(data)[i], value);
  }
};

// x or the labels, at any strides.
struct Samples {
  View view;  // whose "row" is an offset in elements
  int64_t strides[4];

  __device__ __forceinline__ int64_t offset(int64_t step, int64_t micro_batch, int sample,
                                            int output) const {
    return step * strides[0] + micro_batch * strides[1] + sample * strides[2] + output * strides[3];
  }
};

struct Optimizer {
  bool adam;
  bool bias_correction;
  float lr;
  float momentum;  // or beta1
  float fresh;     // 1 - dampening, or 1 - beta1
  float beta2;
  float fresh2;
  float eps;
  float weight_decay;
  float clip_norm;
};

// The whole problem. Kernels take it by value, with the step and micro-batch filled in.
struct Training {
  int steps;
  int accumulation;
  int micro_batch;
  int outputs;
  int classes;
  int width;
  int ranks;
  int slices;
  bool mean;
  bool running_mean;
  bool looped;    // slices run one after another, not side by side
  bool combined;  // gradients accumulate in the velocity
  Optimizer optimizer;
  Precision gradient_precision;

  View first_weights;
  Samples x;
  Samples labels;

  // Outputs
  float* losses;
  float* scaled_loss;
  float* probs;
  float* gradient;
  float* unclipped_gradient;
  float* weights;
  float* velocity;
  float* variance;
  uint8_t* skipped;
  float* scale;

  // Workspace
  Stored model;           // [classes, width]
  Stored accumulator;     // [classes, width]
  int32_t* counts;        // [steps, outputs], of the global batch
  int32_t* overflows;     // [steps]
  float* activations;     // [rows, classes]: logits, and then their gradients
  float* sample_losses;   // [accumulation, micro_batch, outputs]
  float* partials;        // [slices, classes, width], or one running total
  float* squares;         // a block of the unscaling kernel each
  Scaler* device_scaler;  // null when the host keeps it

  Scaler host_scaler;
  int step;
  int part;  // which micro-batch

  __host__ __device__ int64_t parameters() const { return int64_t{classes} * width; }
  __host__ __device__ int rows() const { return micro_batch * outputs; }
  __host__ __device__ int slice_rows() const { return rows() / slices; }

  __device__ __forceinline__ float current_scale() const {
    return device_scaler != nullptr ? device_scaler->scale : host_scaler.scale;
  }
  __device__ __forceinline__ int applied_steps() const {
    return device_scaler != nullptr ? device_scaler->applied_steps : host_scaler.applied_steps;
  }
  __device__ __forceinline__ int label(int micro, int row) const {
    return static_cast<int>(
        load_integer(labels.view, labels.offset(step, micro, row / outputs, row % outputs), 0));
  }

  // A mean is taken in two parts: each sample gets divisor / count, and the sum of all
  // micro-batches is divided by this. It is their number, unless that would make a sample's factor
  // exceed 1.
  __device__ __forceinline__ float divisor() const {
    int least = mean ? accumulation * ranks : 1;
    for (int output = 0; output < outputs; ++output) {
      const int count = counts[int64_t{step} * outputs + output];
      if (count > 0) least = min(least, count);
    }
    return static_cast<float>(least);
  }

  __device__ __forceinline__ float previous(const float* state, int64_t i) const {
    return step > 0 ? state[(step - 1) * parameters() + i] : 0;
  }
  __device__ __forceinline__ float master_weight(int64_t i) const {
    return step > 0 ? previous(weights, i) : load_real(first_weights, i / width, i % width);
  }
  // What SGD's next velocity holds before any gradient.
  __device__ __forceinline__ float carried_velocity(int64_t i) const {
    return optimizer.momentum * previous(velocity, i) +
           optimizer.fresh * optimizer.weight_decay * master_weight(i);
  }
};

inline constexpr int kParameterThreads = 256;
inline constexpr int kMostNormBlocks = 1024;

inline LaunchConfig parameter_launch(const Training& t) {
  return {divide_up(t.parameters(), kParameterThreads),
          threads_for(t.parameters(), kParameterThreads)};
}

// These three take the slices from `first`: one if looped, else all.
void launch_logits(void* stream, const Training& t, int first);
void launch_cross_entropy(void* stream, const Training& t, int first);
void launch_weight_gradient(void* stream, const Training& t, int first);

void launch_count_labels(void* stream, const Training& t);
void launch_losses(void* stream, const Training& t);
void launch_accumulate(void* stream, const Training& t);
void launch_unscale(void* stream, const Training& t);

// Makes the model's weights, and writes the first scale.
void launch_start(void* stream, const Training& t);
void launch_update(void* stream, const Training& t);
// For a step that the host knows to be skipped.
void launch_keep_state(void* stream, const Training& t);
// Writes skipped and scale, and advances the device's scaler if there is one.
void launch_finish_step(void* stream, const Training& t);

int norm_blocks(const Training& t);

}  // namespace moe::kernels::MOE_BACKEND

// The loss scaler's state machine. It runs on the host or on the device.
#pragma once

#include <cfloat>

#include "kernels/common/call.cuh"

namespace moe::kernels::MOE_BACKEND {

inline constexpr moe_dtype kInt32{MOE_INT, 32, 1};

struct Scaler {
  enum class Kind : uint8_t { kStatic, kTorch, kDeepSpeed };

  Kind kind;
  int window;
  int hysteresis;
  float min_scale;

  float scale;
  int patience;
  int clean_steps = 0;
  int applied_steps = 0;

  __host__ __device__ void advance(bool overflow) {
    clean_steps = overflow ? 0 : clean_steps + 1;
    applied_steps += overflow ? 0 : 1;
    if (kind == Kind::kStatic) return;
    const int waited = clean_steps - (kind == Kind::kDeepSpeed ? 1 : 0);
    if (overflow) {
      patience -= patience > 0 ? 1 : 0;
      if (patience == 0) scale = fmaxf(scale / 2, min_scale);
    } else if (waited > 0 && waited % window == 0) {
      patience = hysteresis;
      if (scale <= FLT_MAX / 2) scale *= 2;
    }
  }
};

inline Scaler initial_scaler(const moe_call& call) {
  return {choice<Scaler::Kind>(call, "scaler", {"static", "torch", "deepspeed"}),
          small_integer(call, "window"),
          small_integer(call, "hysteresis"),
          single(call, "min_scale"),
          single(call, "loss_scale"),
          small_integer(call, "hysteresis")};
}

}  // namespace moe::kernels::MOE_BACKEND

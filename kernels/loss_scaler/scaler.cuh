// The loss scaler's state machine. It runs on the host or on the device.
#pragma once

#include <cfloat>

#include "kernels/common/call.cuh"

namespace moe::kernels::MOE_BACKEND {

struct Scaler {
  enum class Kind : uint8_t { kStatic, kTorch, kDeepSpeed };

  Kind kind;
  int window;
  int hysteresis;
  float min_scale;

  float scale;
  int hysteresis_left;    // overflows until the scale is halved
  int clean_steps = 0;    // since the last overflow
  int applied_steps = 0;  // those not skipped

  __host__ __device__ void advance(bool overflow) {
    clean_steps = overflow ? 0 : clean_steps + 1;
    applied_steps += overflow ? 0 : 1;
    if (kind == Kind::kStatic) return;
    const int waited = clean_steps - (kind == Kind::kDeepSpeed ? 1 : 0);
    if (overflow) {
      hysteresis_left -= hysteresis_left > 0 ? 1 : 0;
      if (hysteresis_left == 0) scale = fmaxf(scale / 2, min_scale);
    } else if (waited > 0 && waited % window == 0) {
      hysteresis_left = hysteresis;
      if (scale <= FLT_MAX / 2) scale *= 2;
    }
  }
};

inline Scaler initial_scaler(const moe_call& call) {
  using Kind = Scaler::Kind;
  return {
      choice<Kind>(
          call, "scaler",
          {{"static", Kind::kStatic}, {"torch", Kind::kTorch}, {"deepspeed", Kind::kDeepSpeed}}),
      attribute<int>(call, "window"),
      attribute<int>(call, "hysteresis"),
      attribute<float>(call, "min_scale"),
      attribute<float>(call, "loss_scale"),
      attribute<int>(call, "hysteresis")};
}

}  // namespace moe::kernels::MOE_BACKEND

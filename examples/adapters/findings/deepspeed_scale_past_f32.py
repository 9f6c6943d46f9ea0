"""The dynamic loss scale is a Python float, and doubles past the range of f32."""

import sys

import torch
from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler

scaler = DynamicLossScaler(
    init_scale=2.0**127, scale_window=1, min_scale=1, delayed_shift=1, consecutive_hysteresis=False
)
for _ in range(2):
    scaler.update_scale(overflow=False)

scaled_loss = scaler.scale_loss(torch.tensor(1.0))
print(f"a loss of 1, scaled: got {scaled_loss:g}, wanted {2.0**127:g}")
sys.exit(0 if scaled_loss.isinf() else 1)

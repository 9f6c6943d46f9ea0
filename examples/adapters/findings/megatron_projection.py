"""Without Transformer Engine, the router's projection fails before it reaches its fallback."""

import sys

import torch
from megatron.core.transformer.moe.moe_utils import router_gating_linear

try:
    logits = router_gating_linear(torch.ones(1, 2), torch.ones(1, 2), None, torch.float32)
except NameError as error:
    print(f"logits: got {error!r}, wanted [[2.0]]")
    sys.exit(0)
print(f"logits: got {logits.tolist()}, wanted [[2.0]]")
sys.exit(1)

"""The drop policy "position" does not drop the tokens at the end of the batch."""

import sys

import torch
from megatron.core.transformer.moe.moe_utils import apply_router_token_dropping

asked = torch.ones(8, 1, dtype=torch.bool)
_, kept = apply_router_token_dropping(
    asked.float(), asked, router_topk=1, capacity_factor=0.25, drop_policy="position"
)

survivors = kept.flatten().nonzero().flatten().tolist()
print(f"tokens kept: got {survivors}, wanted [0, 1]")
sys.exit(0 if survivors != [0, 1] else 1)

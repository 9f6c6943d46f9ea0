"""top1gating averages its balance loss over the tokens that used_token leaves out, too."""

import sys

import torch
from deepspeed.moe.sharded_moe import top1gating

logits = torch.tensor([[2.0, 0.0], [2.0, 0.0], [0.0, 2.0], [0.0, 2.0]])
padded, *_ = top1gating(logits, 1.0, 0, used_token=torch.tensor([1, 1, 0, 0]))
alone, *_ = top1gating(logits[:2], 1.0, 0)

print(f"loss of two tokens beside two of padding: got {padded:.4f}, wanted {alone:.4f}")
sys.exit(1 if torch.isclose(padded, alone) else 0)

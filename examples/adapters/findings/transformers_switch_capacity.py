"""The Switch router keeps every token, whatever its expert_capacity."""

import sys

import torch
from transformers import SwitchTransformersConfig, SwitchTransformersTop1Router

config = SwitchTransformersConfig(d_model=4, num_experts=2, expert_capacity=1)
router = SwitchTransformersTop1Router(config).eval()
outputs = router(torch.ones(1, 8, 4))  # equal tokens, so all ask for one expert
routing_map = next(output for output in outputs if not output.is_floating_point())

kept = int(routing_map.sum())
print(f"tokens kept by one expert: got {kept}, wanted {config.expert_capacity}")
sys.exit(0 if kept > config.expert_capacity else 1)

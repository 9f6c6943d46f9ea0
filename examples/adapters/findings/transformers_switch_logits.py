"""The Switch router returns each token's largest probability in place of its logits."""

import sys

import torch
from transformers import SwitchTransformersConfig, SwitchTransformersTop1Router

router = SwitchTransformersTop1Router(SwitchTransformersConfig(d_model=2, num_experts=2)).eval()
router.classifier.weight.data = torch.eye(2)
logits = torch.tensor([[[3.0, 5.0]]])
_, _, router_logits = router(logits)

print(f"router_logits: got {router_logits.tolist()}, wanted {logits.tolist()}")
sys.exit(1 if torch.equal(router_logits, logits) else 0)

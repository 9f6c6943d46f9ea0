"""On a step that doubles the loss scale, the gradient is divided by the new scale."""

import os
import sys

import deepspeed
import torch
import torch.distributed as dist

deepspeed.get_accelerator().is_fp16_supported = lambda: True  # PyTorch has f16 on any CPU
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves compiling it
os.environ["LOCAL_RANK"] = "0"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.ones_(model.weight)
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=0.25),
    config={
        "train_batch_size": 1,
        "gradient_clipping": 0,
        "fp16": {"enabled": True, "initial_scale_power": 4, "loss_scale_window": 2},
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 16},
        "zero_allow_untested_optimizer": True,
    },
)
updates = []
for _ in range(4):
    before = model.weight.item()
    engine.backward(engine(torch.ones(1, dtype=torch.float16)).sum())
    engine.step()
    updates.append(before - model.weight.item())

print(f"updates for a constant gradient: got {updates}, wanted {[0.25] * 4}")
sys.exit(0 if 0.125 in updates else 1)

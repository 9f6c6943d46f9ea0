"""Without ZeRO, an f16 engine divides the gradient by a loss scale that it never applied."""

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
    optimizer=torch.optim.SGD(model.parameters(), lr=0.5),
    config={
        "train_batch_size": 1,
        "gradient_clipping": 0,
        "fp16": {"enabled": True, "loss_scale": 128},
    },
)
engine.backward(engine(torch.ones(1, dtype=torch.float16)).sum())
engine.step()

update = 1 - model.weight.item()
print(f"update for a gradient of 1: got {update}, wanted 0.5")
sys.exit(0 if update == 0.5 / 128 else 1)

"""Without ZeRO, a 16-bit engine takes an optimizer step of its own when it is built."""

import os
import sys

import deepspeed
import torch
import torch.distributed as dist

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves compiling it
os.environ["LOCAL_RANK"] = "0"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.ones_(model.weight)
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), lr=0.5),
    config={"train_batch_size": 1, "gradient_clipping": 0, "bf16": {"enabled": True}},
)
engine.backward(engine(torch.ones(1, dtype=torch.bfloat16)).sum())
engine.step()

update = 1 - model.weight.item()
print(f"Adam's first update: got {update}, wanted the learning rate, 0.5")
sys.exit(0 if update != 0.5 else 1)

"""Under ZeRO-2, a step with finite gradients is skipped if their squared norm overflows f32."""

import os
import sys

import deepspeed
import torch
import torch.distributed as dist

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # saves compiling it
os.environ["LOCAL_RANK"] = "0"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=2.0**-100),
    config={
        "train_batch_size": 1,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 16},
        "zero_allow_untested_optimizer": True,
    },
)
engine.backward(engine(torch.full((1,), 2.0**100)).sum())
engine.step()

print(f"weight after a gradient of 2^100: got {model.weight.item()}, wanted -1.0")
sys.exit(0 if model.weight.item() == 0 else 1)

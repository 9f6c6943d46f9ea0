"""DeepSpeed's engine under ZeRO stage 2, which scales, clips and steps by code of its own."""

import deepspeed
from deepspeed_engine import trainer

NAME = f"DeepSpeed {deepspeed.__version__} with ZeRO-2"

train = trainer(zero_stage=2)

"""The operations of torch_adapter.py."""

from typing import Any

import torch

Outputs = dict[str, Any]

DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

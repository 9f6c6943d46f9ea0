"""Conversions between the contracts' conventions and those that several frameworks share."""

import math

import torch

Outputs = dict[str, torch.Tensor | float | None]

DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def capacity_in_tokens(
    tokens: int,
    experts: int,
    k: int,
    capacity: int | None,
    capacity_factor: float | None,
    capacity_rule: str,
    min_capacity: int,
    ranks: int = 1,
) -> int | None:
    """An expert's limit under the case's rule, or None if there is none."""
    if capacity_factor is not None:
        capacity = {
            "per_expert": math.ceil(capacity_factor * tokens * k / experts),
            "per_batch": math.ceil(capacity_factor * tokens),
            "per_local_expert": math.ceil(capacity_factor * tokens / (experts // ranks)),
            "floor_per_expert": k * math.ceil(capacity_factor * tokens) // experts,
        }[capacity_rule]
    return None if capacity is None else max(capacity, min_capacity)


def marked_experts(routing_map: torch.Tensor, k: int) -> torch.Tensor:
    """Turns a [T,E] map with up to k marks a row into [T,k] ids, filled up with -1."""
    marked, ids = routing_map.to(torch.int8).sort(dim=1, descending=True, stable=True)
    return ids[:, :k].masked_fill(marked[:, :k] == 0, -1)


def values_at(dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Each route's entry of a [T,E] table. That of a dropped route means nothing."""
    return dense.gather(1, ids.clamp(min=0))

"""DeepSpeed's gates, its loss scalers, and its engine without ZeRO."""

from typing import Any

import deepspeed
import torch
from bridges import Outputs, capacity_in_tokens
from deepspeed.moe import sharded_moe
from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler, LossScaler
from deepspeed.runtime.utils import CheckOverflow
from deepspeed_engine import join_process_group, trainer
from moe_conform import Unsupported

NAME = f"DeepSpeed {deepspeed.__version__}"

train = trainer(zero_stage=0)


def capacity_gate(
    k: int,
    logits: torch.Tensor | None = None,
    x: torch.Tensor | None = None,
    weight: torch.Tensor | None = None,
    mask: torch.Tensor | None = None,
    capacity: int | None = None,
    capacity_factor: float | None = None,
    capacity_rule: str = "per_expert",
    min_capacity: int = 0,
    drop: str = "any",
    weighting: str = "softmax",
    aux_loss: str = "all_routes",
    compute: str = "f32",
) -> Outputs:
    # TopKGate widens to f32 too, but it cannot be given logits or a drop policy.
    given = next(given for given in (logits, x) if given is not None).float()
    logits = given if weight is None else torch.nn.functional.linear(given, weight.float())
    tokens, experts = logits.shape
    limit = capacity_in_tokens(
        tokens, experts, k, capacity, capacity_factor, capacity_rule, min_capacity
    )
    if capacity_factor is None or capacity_rule != "per_expert":
        capacity_factor, min_capacity = 0.0, limit or 0
    if limit is None:
        drop = "any"
    options: dict[str, Any] = {
        "capacity_factor": capacity_factor,
        "min_capacity": min_capacity,
        "drop_tokens": limit is not None,
        "sparse_routes": True,
    }
    if k == 1 and weighting == "softmax" and drop == "any":
        if tokens < min_capacity:
            raise Unsupported("top1gating needs at least min_capacity tokens")
        torch.manual_seed(0)  # for its random survivors
        used_token = None if mask is None else (mask != 0).long()
        result = sharded_moe.top1gating(logits, used_token=used_token, **options)
        has_aux_loss = aux_loss != "kept"
    elif weighting != "kept_softmax" or mask is not None:
        raise Unsupported("all but top1gating renormalise after dropping, and take no mask")
    elif k == 2 and drop in ("any", "slot"):
        result = sharded_moe.top2gating(logits, top2_2nd_expert_sampling=False, **options)
        has_aux_loss = aux_loss == "first_choice"
    elif k == 1 or drop != "slot":
        policy = "position" if drop in ("position", "slot") else "probs"
        result = sharded_moe.topkgating(logits, k, drop_policy=policy, **options)
        has_aux_loss = aux_loss == "all_routes"
    else:
        raise Unsupported("only top2gating drops by slot")
    loss, used_capacity, _, ids, _, weights, _ = result
    return {
        "ids": ids.T,
        "weights": weights.T,
        "capacity": used_capacity,
        "aux_loss": loss if has_aux_loss else None,
    }


def combine(
    rows: torch.Tensor, row_of_route: torch.Tensor, weights: torch.Tensor, compute: str = "f32"
) -> Outputs:
    # The gates give a dropped route the weight 0, and the row after the last.
    dropped = row_of_route < 0
    slots = row_of_route.long().masked_fill(dropped, len(rows))
    gates = weights.float().masked_fill(dropped, 0)
    return {"y": sharded_moe._sparse_decode(rows, slots.T, gates.T, len(slots))}


def loss_scaler(
    gradients: torch.Tensor,
    ranks: int = 1,
    scaler: str = "static",
    loss_scale: float = 1,
    hysteresis: int = 1,
    min_scale: float = 0,
    window: int = 1000,
) -> Outputs:
    if scaler == "torch":
        raise Unsupported("DeepSpeed's scale grows a step later")
    join_process_group()
    state = LossScaler(loss_scale)
    if scaler == "deepspeed":
        state = DynamicLossScaler(
            init_scale=loss_scale,
            scale_window=window,
            min_scale=min_scale,
            delayed_shift=hysteresis,
            consecutive_hysteresis=False,
            raise_error_at_min_scale=False,
        )
    parameter = torch.nn.Parameter(gradients.new_zeros(gradients.shape[1]))
    checker = CheckOverflow([[parameter]], zero_reduce_scatter=True)  # asks every rank
    skipped, scales = [], [state.loss_scale]
    for gradient in gradients:
        parameter.grad = gradient
        skipped.append(checker.check())
        state.update_scale(skipped[-1])
        scales.append(state.loss_scale)
    return {
        "skipped": torch.tensor(skipped, dtype=torch.bool),
        "scale": torch.tensor(scales, dtype=torch.float64),
    }

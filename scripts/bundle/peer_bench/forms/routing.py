"""Choosing experts from logits."""

import math

import torch

from ..case_file import Case, Tensors
from .form import Form, allow_inputs, require_attributes


def mask_other_groups(keys: torch.Tensor, groups: int, top_groups: int, rule: str) -> torch.Tensor:
    grouped = keys.unflatten(1, (groups, -1))
    scores = grouped.amax(2) if rule == "max" else grouped.topk(2, sorted=False).values.sum(2)
    best = scores.topk(top_groups, sorted=False).indices
    left_out = torch.ones_like(scores, dtype=torch.bool).scatter_(1, best, False)
    return grouped.masked_fill(left_out[:, :, None], -math.inf).flatten(1)


def topk_select(case: Case) -> Form:
    require_attributes(case, scoring=["softmax", "sigmoid"], softcap=[0], ties=["any"])
    attributes = case.attributes
    k, is_sorted, scale = attributes["k"], attributes["sorted"], attributes["scale"]
    groups, renormalize = attributes["groups"], attributes["renormalize"]
    is_softmax = attributes["scoring"] == "softmax"
    scores_are_keys = groups == 1 and "bias" not in case.inputs

    def select(inputs: Tensors) -> Tensors:
        logits = inputs["logits"].float()
        if scores_are_keys and is_softmax and renormalize:
            # The other experts cancel out, so only k logits need a softmax.
            chosen, ids = logits.topk(k, sorted=is_sorted)
            weights = chosen.softmax(1)
        else:
            scores = logits.softmax(1) if is_softmax else logits.sigmoid()
            keys = scores + inputs["bias"] if "bias" in inputs else scores
            if groups > 1:
                top_groups = attributes.get("top_groups", groups)
                keys = mask_other_groups(keys, groups, top_groups, attributes["group_score"])
            chosen, ids = keys.topk(k, sorted=is_sorted)
            weights = chosen if scores_are_keys else scores.gather(1, ids)
            if renormalize:
                weights = weights / weights.sum(1, keepdim=True)
        return {"ids": ids, "weights": weights if scale == 1 else weights * scale}

    return select


def capacity_gate(case: Case) -> Form:
    allow_inputs(case, "logits")
    require_attributes(
        case,
        weighting=["softmax", "selected_softmax"],
        drop=["position", "any"],
        capacity=[None],
        capacity_rule=["per_expert"],
        min_capacity=[0],
        aux_loss=["all_routes"],
    )
    tokens, experts = case.inputs["logits"].shape
    k, renormalize = case.attributes["k"], case.attributes["weighting"] == "selected_softmax"
    capacity = math.ceil(case.attributes.get("capacity_factor", experts) * tokens * k / experts)
    capacity_output = torch.tensor(capacity, device=case.inputs["logits"].device)

    def gate(inputs: Tensors) -> Tensors:
        logits = inputs["logits"].float()
        scores = logits.softmax(1)
        weights, ids = scores.topk(k)
        # A token's largest score is exp(largest logit - logsumexp), which spares a second softmax.
        log_sums = logits.gather(1, ids[:, :1]) - weights[:, :1].log()
        if renormalize:
            weights = weights / weights.sum(1, keepdim=True)
        # Experts by tokens, since CUDA scans the last dimension in parallel but not the first.
        asked = ids.new_zeros((experts, tokens), dtype=torch.int32).scatter_(0, ids.T, 1)
        queue_lengths = asked.cumsum(1, dtype=torch.int32)
        places = queue_lengths.T.gather(1, ids)
        return {
            "ids": ids.masked_fill(places > capacity, -1),
            "weights": weights,
            "scores": scores,
            "capacity": capacity_output,
            "aux_loss": (scores.mean(0) * queue_lengths[:, -1]).sum() * (experts / (k * tokens)),
            "z_loss": log_sums.square().mean(),
        }

    return gate

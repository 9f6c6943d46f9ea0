"""An adapter whose rank 1 misbehaves, in the way that the case's `window` picks."""

import os
import time

import moe_conform
import torch
import torch.distributed as dist

DECLINES, RAISES, DIES, HANGS, ALL_DECLINE = range(1, 6)


def loss_scaler(gradients, window, ranks):
    assert (dist.get_world_size(), dist.get_rank()) == (ranks, int(os.environ["RANK"]))
    own_fault = window if dist.get_rank() == 1 else None
    if own_fault == DECLINES or window == ALL_DECLINE:
        raise moe_conform.Unsupported("not today")
    if own_fault == RAISES:
        raise ValueError("bad news")
    if own_fault == DIES:
        os._exit(7)
    if own_fault == HANGS:
        time.sleep(1000)
    skipped = (~gradients.isfinite()).any(1).int()
    dist.all_reduce(skipped, dist.ReduceOp.MAX)
    return {"skipped": skipped, "scale": torch.ones(len(gradients) + 1)}

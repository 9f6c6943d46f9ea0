import torch
import torch.distributed as dist
from bridges import Outputs
from torch import Tensor

from .dispatch import as_bytes, reinterpret


def all_to_all(rows: Tensor, sent: Tensor, received: Tensor, ranks: int) -> Tensor:
    """The counts are by rank, and then by local expert."""
    outgoing = as_bytes(rows)
    sent_sizes, received_sizes = (
        counts.reshape(ranks, -1).sum(1).tolist() for counts in (sent, received)
    )
    incoming = outgoing.new_empty((sum(received_sizes), outgoing.shape[1]))
    dist.all_to_all_single(incoming, outgoing, received_sizes, sent_sizes)
    return reinterpret(incoming, rows.dtype)


def expert_major_order(global_count: Tensor, ranks: int) -> Tensor:
    """For each expert-major row, its place in what an all-to-all gives."""
    local_experts = len(global_count) // ranks
    return (torch.repeat_interleave(global_count.long()) % local_experts).argsort(stable=True)


def reorder(rows: Tensor, order: Tensor) -> Tensor:
    return reinterpret(as_bytes(rows)[order], rows.dtype)


def global_scatter(x: Tensor, local_count: Tensor, layout: str, ranks: int) -> Outputs:
    global_count = local_count.new_empty(len(local_count))
    dist.all_to_all_single(global_count, local_count.contiguous())
    y = all_to_all(x, local_count, global_count, ranks)
    if layout == "expert_major":
        y = reorder(y, expert_major_order(global_count, ranks))
    return {"global_count": global_count, "y": y}


def global_gather(
    y: Tensor, local_count: Tensor, global_count: Tensor, layout: str, ranks: int
) -> Outputs:
    if layout == "expert_major":
        y = reorder(y, expert_major_order(global_count, ranks).argsort())
    return {"x": all_to_all(y, global_count, local_count, ranks)}


def global_round_trip(x: Tensor, local_count: Tensor, layout: str, ranks: int) -> Outputs:
    there = global_scatter(x, local_count, layout, ranks)
    return there | global_gather(there["y"], local_count, there["global_count"], layout, ranks)

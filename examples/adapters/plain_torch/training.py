"""`train`, with DistributedDataParallel."""

from contextlib import nullcontext

import torch
import torch.distributed as dist
from bridges import DTYPES, Outputs
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from .optimizer import make_adam, make_sgd, moments
from .scaler import Scaler


class Classifier(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Computes in the model's dtype, from f32 master weights."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.dtype = weight.dtype
        self.master = torch.nn.Parameter(
            weight.float().clone(memory_format=torch.contiguous_format)
        )

    def logits(self, x: Tensor) -> Tensor:
        return torch.nn.functional.linear(x.to(self.dtype), self.master.to(self.dtype))

    def forward(self, slices: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Each output's summed loss."""
        sums = []
        for x, labels in slices:
            # An ignored sample may be infinite, and 0 times that would reach the gradient.
            logits = self.logits(x.masked_fill(labels[:, :, None] < 0, 0))
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), labels.flatten(), ignore_index=-1, reduction="none"
            )
            sums.append(losses.float().view(labels.shape).sum(0))
        return torch.stack(sums).sum(0)


def sum_gradients(dtype: torch.dtype, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """DDP would average over ranks, which is right only if they count as many samples."""
    total = bucket.buffer().to(dtype)
    dist.all_reduce(total)
    done: torch.futures.Future[Tensor] = torch.futures.Future()
    done.set_result(bucket.buffer().copy_(total))
    return done


def accumulate(
    model: DistributedDataParallel,
    x: Tensor,
    labels: Tensor,
    factors: Tensor,
    slices: int,
    unrolled: bool,
) -> Tensor:
    """Leaves one step's gradient in the model, and returns the loss sums of its micro-batches."""
    sums = factors.new_zeros((len(x), len(factors)))
    passes = []
    for micro_batch in range(len(x)):
        parts = list(
            zip(x[micro_batch].chunk(slices), labels[micro_batch].chunk(slices), strict=True)
        )
        passes += [(micro_batch, parts)] if unrolled else [(micro_batch, [part]) for part in parts]
    for number, (micro_batch, parts) in enumerate(passes, 1):
        with nullcontext() if number == len(passes) else model.no_sync():
            losses = model(parts)
            losses.backward(factors)
        sums[micro_batch] += losses.detach()
    return sums


def train(
    weight: Tensor,
    x: Tensor,
    labels: Tensor,
    reduction: str,
    optimizer: str,
    lr: float,
    momentum: float,
    dampening: float,
    beta1: float,
    beta2: float,
    eps: float,
    bias_correction: bool,
    weight_decay: float,
    clip_norm: float,
    gradient_dtype: str,
    scaler: str,
    loss_scale: float,
    window: int,
    hysteresis: int,
    min_scale: float,
    serialization: int,
    serialization_mode: str,
    ranks: int,
) -> Outputs:
    classifier = Classifier(weight)
    master = classifier.master
    model = DistributedDataParallel(classifier)
    model.register_comm_hook(DTYPES[gradient_dtype], sum_gradients)
    if optimizer == "sgd":
        updater = make_sgd(master, lr, momentum, dampening, weight_decay)
    else:
        updater = make_adam(master, lr, (beta1, beta2), eps, weight_decay, bias_correction)
    scaling = Scaler(scaler, loss_scale, window, hysteresis, min_scale)

    steps, accumulation, _, outputs = labels.shape
    labels = labels.long()
    is_mean = reduction == "mean"
    counted = (labels >= 0).sum(2)
    counted_globally = counted.sum(1)
    dist.all_reduce(counted_globally)
    divisors = counted_globally.clamp_min(1) if is_mean else torch.ones_like(counted_globally)

    losses = master.new_zeros((steps, accumulation, outputs))
    probs = weight.new_zeros((*labels.shape, len(weight)))
    history = {
        name: master.new_zeros((steps, *master.shape))
        for name in ("gradient", "weights", *moments(updater, master))
    }
    for step in range(steps):
        with torch.no_grad():
            probs[step] = classifier.logits(x[step]).softmax(-1)
        master.grad = None
        factors = scaling.scale / divisors[step]
        losses[step] = accumulate(
            model, x[step], labels[step], factors, serialization, serialization_mode == "unroll"
        )
        overflowed = not bool(master.grad.isfinite().all())
        if not overflowed:
            master.grad /= scaling.scale
            if clip_norm > 0:
                torch.nn.utils.clip_grad_norm_([master], clip_norm)
            history["gradient"][step] = master.grad
            updater.step()
        scaling.update(overflowed)
        for name, value in {"weights": master.detach(), **moments(updater, master)}.items():
            history[name][step] = value

    if is_mean:
        losses /= counted.clamp_min(1)
    scaled_loss = losses.sum(2) / (accumulation if is_mean else 1)
    return {
        "losses": losses,
        "scaled_loss": scaled_loss,
        "probs": probs,
        **history,
        **scaling.outputs(),
    }

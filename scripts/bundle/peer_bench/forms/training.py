"""Loss scaling and training steps on one rank, with every decision made on the device."""

from typing import Any

import torch

from ..case_file import Case, Tensors
from .form import Form, require_attributes


class Scaler:
    def __init__(self, attributes: dict[str, Any], device: torch.device) -> None:
        self.scale = torch.full((), attributes["loss_scale"], dtype=torch.float32, device=device)
        self._clean_steps = torch.zeros((), dtype=torch.int32, device=device)
        self._window = attributes["window"]
        self._is_static = attributes["scaler"] == "static"

    def update(self, overflow: torch.Tensor) -> None:
        if self._is_static:
            return
        if torch.compiler.is_compiling():
            # Spelt out, so that the compiler can fuse it.
            clean_steps = torch.where(overflow, 0, self._clean_steps + 1)
            grows = clean_steps == self._window
            self.scale = self.scale * torch.where(overflow, 0.5, torch.where(grows, 2.0, 1.0))
            self._clean_steps = torch.where(grows, 0, clean_steps)
        else:
            # GradScaler's own kernel.
            self.scale = torch._amp_update_scale_(
                self.scale.clone(), self._clean_steps, overflow.float(), 2.0, 0.5, self._window
            )


def require_stock_scaler(case: Case) -> None:
    require_attributes(case, scaler=["static", "torch"], hysteresis=[1], min_scale=[0])


def overflows(gradients: torch.Tensor) -> torch.Tensor:
    """For each row, in one pass, where isfinite(gradients) would make several."""
    return ~(torch.linalg.vector_norm(gradients, torch.inf, dim=-1) < torch.inf)


def loss_scaler(case: Case) -> Form:
    require_stock_scaler(case)
    attributes = case.attributes

    def follow_steps(inputs: Tensors) -> Tensors:
        skipped = overflows(inputs["gradients"])
        scaler = Scaler(attributes, skipped.device)
        scales = [scaler.scale]
        for overflow in skipped.unbind():
            scaler.update(overflow)
            scales.append(scaler.scale)
        return {"skipped": skipped, "scale": torch.stack(scales)}

    return follow_steps


def forward_and_backward(
    model: torch.Tensor, x: torch.Tensor, labels: torch.Tensor, scale: torch.Tensor
) -> Tensors:
    """All micro-batches of a step. The backward pass is written out, to compile as one graph."""
    micro_batches, samples = labels.shape[:2]
    losses, probs, gradient = [], [], None
    factor = scale / (micro_batches * samples)
    for batch_x, batch_labels in zip(x.unbind(), labels.long().unbind(), strict=True):
        log_probs = (batch_x @ model.T).log_softmax(-1, dtype=torch.float32)
        columns = batch_labels[..., None]
        losses.append(-log_probs.gather(-1, columns).mean((0, 2)))
        probs.append(log_probs.exp())
        errors = probs[-1].scatter(-1, columns, probs[-1].gather(-1, columns) - 1)
        own = (errors * factor).to(model.dtype).flatten(0, 1).T @ batch_x.flatten(0, 1)
        gradient = own.float() if gradient is None else gradient + own
    return {
        "losses": torch.stack(losses),
        "probs": torch.stack(probs),
        "unclipped_gradient": gradient / scale,
    }


def optimizer_step(attributes: dict[str, Any], state: Tensors, gradient: torch.Tensor) -> Tensors:
    lr = attributes["lr"]
    if attributes["optimizer"] == "sgd":
        velocity = gradient.add(state["velocity"], alpha=attributes["momentum"])
        return {"weights": state["weights"].add(velocity, alpha=-lr), "velocity": velocity}
    beta1, beta2, count = attributes["beta1"], attributes["beta2"], state["count"] + 1
    velocity = state["velocity"].lerp(gradient, 1 - beta1)
    variance = (state["variance"] * beta2).addcmul(gradient, gradient, value=1 - beta2)
    spread = (variance / (1 - beta2**count).float()).sqrt() + attributes["eps"]
    weights = state["weights"].addcdiv(velocity, spread * (1 - beta1**count).float(), value=-lr)
    return {"weights": weights, "velocity": velocity, "variance": variance, "count": count}


def train(case: Case) -> Form:
    require_stock_scaler(case)
    require_attributes(
        case,
        reduction=["mean"],
        dampening=[0],
        weight_decay=[0],
        bias_correction=[True],
        gradient_dtype=["f32"],
        serialization=[1],
        mean_strategy=["post"],
        momentum_storage=["separate"],
    )
    attributes, clip_norm = case.attributes, case.attributes["clip_norm"]

    def run_steps(inputs: Tensors) -> Tensors:
        weight = inputs["weight"]
        zeros = torch.zeros_like(weight, dtype=torch.float32)
        count = weight.new_zeros((), dtype=torch.float64)  # 1 - beta**count cancels in f32
        state = {"weights": weight.float(), "velocity": zeros, "variance": zeros, "count": count}
        scaler = Scaler(attributes, weight.device)
        scales, steps = [scaler.scale], []
        for x, labels in zip(inputs["x"].unbind(), inputs["labels"].unbind(), strict=True):
            step = forward_and_backward(state["weights"].to(weight.dtype), x, labels, scaler.scale)
            gradient = step["unclipped_gradient"]
            skipped = overflows(gradient.flatten())
            if clip_norm > 0:
                gradient = gradient * (clip_norm / (gradient.norm() + 1e-6)).clamp(max=1)
            for name, updated in optimizer_step(attributes, state, gradient).items():
                state[name] = torch.where(skipped, state[name], updated)
            scaler.update(skipped)
            scales.append(scaler.scale)
            steps.append({**step, **state, "gradient": gradient, "skipped": skipped})
        names = [name for name in steps[0] if name != "count"]
        outputs = {name: torch.stack([step[name] for step in steps]) for name in names}
        scaled_loss = outputs["losses"].sum(2) / inputs["labels"].shape[1]
        return {**outputs, "scaled_loss": scaled_loss, "scale": torch.stack(scales)}

    return run_steps

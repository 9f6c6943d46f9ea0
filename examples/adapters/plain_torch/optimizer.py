import torch
from torch import Tensor

# So many steps that the bias corrections are 1.
ENDLESS_STEPS = 1e30
# torch.optim.SGD neither dampens nor keeps a velocity when its momentum is exactly 0.
NO_MOMENTUM = 1e-300  # 0 in f32


def make_sgd(
    master: Tensor, lr: float, momentum: float, dampening: float, weight_decay: float
) -> torch.optim.Optimizer:
    sgd = torch.optim.SGD([master], lr, momentum or NO_MOMENTUM, dampening, weight_decay)
    # Left to itself, it would not dampen the first step.
    sgd.state[master]["momentum_buffer"] = torch.zeros_like(master)
    return sgd


def make_adam(
    master: Tensor,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    weight_decay: float,
    bias_correction: bool,
) -> torch.optim.Optimizer:
    adam = torch.optim.AdamW([master], lr, betas, eps, weight_decay)
    adam.state[master] = {
        "step": torch.tensor(0.0 if bias_correction else ENDLESS_STEPS),
        "exp_avg": torch.zeros_like(master),
        "exp_avg_sq": torch.zeros_like(master),
    }
    return adam


def moments(optimizer: torch.optim.Optimizer, master: Tensor) -> dict[str, Tensor]:
    names = {"momentum_buffer": "velocity", "exp_avg": "velocity", "exp_avg_sq": "variance"}
    return {names[key]: value for key, value in optimizer.state[master].items() if key in names}

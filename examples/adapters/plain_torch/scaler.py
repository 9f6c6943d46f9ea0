import torch
import torch.distributed as dist
from bridges import Outputs
from torch import Tensor


class Scaler:
    """torch.amp.GradScaler has no hysteresis, floor or static mode."""

    def __init__(
        self, scaler: str, loss_scale: float, window: int, hysteresis: int, min_scale: float
    ) -> None:
        self._kind = scaler
        self._window = window
        self._hysteresis = self._overflows_left = hysteresis
        self._floor = min_scale
        self._clean_steps = 0
        self._skipped: list[bool] = []
        self._scales = [loss_scale]

    @property
    def scale(self) -> float:
        return self._scales[-1]

    def _next_scale(self, overflowed: bool) -> float:
        self._clean_steps = 0 if overflowed else self._clean_steps + 1
        if overflowed:
            self._overflows_left -= 1
            return max(self.scale / 2, self._floor) if self._overflows_left <= 0 else self.scale
        counted = self._clean_steps - (self._kind == "deepspeed")
        if counted == 0 or counted % self._window != 0:
            return self.scale
        self._overflows_left = self._hysteresis
        return 2 * self.scale if 2 * self.scale <= torch.finfo(torch.float32).max else self.scale

    def update(self, overflowed: bool) -> None:
        self._skipped.append(overflowed)
        self._scales.append(self.scale if self._kind == "static" else self._next_scale(overflowed))

    def outputs(self) -> Outputs:
        return {
            "skipped": torch.tensor(self._skipped, dtype=torch.bool),
            "scale": torch.tensor(self._scales, dtype=torch.float32),
        }


def loss_scaler(
    gradients: Tensor,
    scaler: str,
    loss_scale: float,
    window: int,
    hysteresis: int,
    min_scale: float,
    ranks: int,
) -> Outputs:
    overflows = (~gradients.isfinite()).any(1).int()
    dist.all_reduce(overflows, dist.ReduceOp.MAX)
    state = Scaler(scaler, loss_scale, window, hysteresis, min_scale)
    for overflowed in overflows.tolist():
        state.update(overflowed == 1)
    return state.outputs()

"""The operations in PyTorch, for the attributes and inputs of the benchmark cases.

No form waits for the device, and indices keep PyTorch's own int64. Forms assume that no input
route is dropped and no label ignored, which spares PyTorch masks that ours pays for.
"""

from collections.abc import Callable

from ..case_file import Case
from .form import Form, NoForm
from .routing import capacity_gate, topk_select
from .rows import combine, permute
from .training import loss_scaler, train

BUILDERS: dict[str, Callable[[Case], Form]] = {
    "topk_select": topk_select,
    "capacity_gate": capacity_gate,
    "permute": permute,
    "combine": combine,
    "loss_scaler": loss_scaler,
    "train": train,
}


def form_of(case: Case) -> Form:
    if case.operation not in BUILDERS:
        raise NoForm(case.operation)
    return BUILDERS[case.operation](case)

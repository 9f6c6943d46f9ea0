"""A form is a case's work in PyTorch: a function from its inputs to its outputs."""

from collections.abc import Callable

from ..case_file import Case, Tensors

Form = Callable[[Tensors], Tensors]


class NoForm(Exception):
    """Names what a case asks for that no form does."""


def require_attributes(case: Case, **allowed: list[object]) -> None:
    for name, values in allowed.items():
        if case.attributes.get(name) not in values:
            raise NoForm(f"{name}={case.attributes.get(name)}")


def allow_inputs(case: Case, *names: str) -> None:
    if others := sorted(set(case.inputs) - set(names)):
        raise NoForm(f"the input {others[0]}")

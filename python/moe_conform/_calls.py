"""Calls a user's function with the inputs and attributes that its signature names."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from . import _core
from ._errors import Unsupported
from ._frameworks import Framework
from ._tensors import Bytes, to_tensors

Function = Callable[..., Mapping[str, Any]]


class Signature:
    """What a function takes. It declines any case that needs more."""

    def __init__(self, function: Function, operation: str) -> None:
        # A torch.nn.Module's own signature takes everything.
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
        self._names = {p.name for p in named}
        self._required = [p.name for p in named if p.default is p.empty]
        known = _core.PARAMETERS[operation]
        for name in self._required:
            if name not in known:
                choices = difflib.get_close_matches(name, known, n=1) or known
                raise TypeError(
                    f"{operation} has no input or attribute {name!r}; it has {', '.join(choices)}"
                )

    def takes(self, name: str) -> bool:
        return self._takes_all or name in self._names

    def require_fit(self, task: _core.Task) -> None:
        attributes = task.attributes
        inputs = task.inputs
        for name in inputs:
            if not self.takes(name):
                raise Unsupported(f"the function does not take the input {name}")
        for name, value in attributes.items():
            if not self.takes(name) and name not in task.defaulted:
                raise Unsupported(f"the function does not take {name}={value}")
        for name in self._required:
            if name not in inputs and name not in attributes:
                raise Unsupported(f"the function needs {name}, which this case lacks")


class Call:
    """One rank's call. The core times it, and collects what it left."""

    def __init__(self, function: Function, task: _core.Task, framework: Framework) -> None:
        signature = Signature(function, task.operation)
        signature.require_fit(task)
        self.takes_ranks = signature.takes("ranks")
        self._function = function
        self._framework = framework
        self._inputs = {name: framework.stage(source) for name, source in task.inputs.items()}
        self._arguments = {
            name: value for name, value in task.attributes.items() if signature.takes(name)
        }
        self._pass_inputs()
        self._returned: object = None

    def _pass_inputs(self) -> None:
        self._arguments |= {name: staged.array for name, staged in self._inputs.items()}

    def refill(self, task: _core.Task) -> None:
        for name, source in task.inputs.items():
            self._inputs[name].refill(source)
        self._pass_inputs()

    def invoke(self) -> None:
        __tracebackhide__ = True
        self._returned = self._function(**self._arguments)

    def wait(self) -> None:
        self._framework.wait(self._returned)

    def outputs(self) -> dict[str, _core.Tensor]:
        return to_tensors(self._returned, "outputs")

    def input_bytes(self, name: str) -> Bytes:
        return self._inputs[name].bytes()

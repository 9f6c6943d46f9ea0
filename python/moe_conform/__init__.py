"""Conformance tests for Mixture-of-Experts kernels: `check` judges arrays, `cases` gives suites."""

from pathlib import Path

from . import _core
from ._cases import Case, cases
from ._check import check
from ._errors import InputError, MachineError, Nonconforming, Unsupported

__version__ = _core.VERSION

PREFIX = Path(_core.__file__).parent
"""Holds bin/, include/ and lib/cmake/, for building native plug-ins."""

__all__ = [
    "PREFIX",
    "Case",
    "InputError",
    "MachineError",
    "Nonconforming",
    "Unsupported",
    "cases",
    "check",
]

"""Counts what was judged and what was declined, for the pytest plug-in."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ._errors import Nonconforming, Unsupported

counts: Counter[str] = Counter()


@contextmanager
def counted() -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except Unsupported:
        counts["declined"] += 1
        raise
    except Nonconforming:
        counts["judged"] += 1
        raise
    counts["judged"] += 1

"""How many samples of how many calls, as in harness/run, and the CPU's timer."""

import statistics
import time
from collections.abc import Callable

import torch

from .results import Timing

Call = Callable[[], object]

WARM_UP_CALLS = 3
LEAST_SAMPLES = 7
MOST_SAMPLES = 200
LEAST_SAMPLE_US = 200  # far above a clock's resolution
MOST_CALLS = 64
CPU_FLUSH_BYTES = 8 << 20  # twice the largest L2 of common cores


def calls_in_warm_sample(call_us: float) -> int:
    return max(1, int(LEAST_SAMPLE_US / max(call_us, LEAST_SAMPLE_US / MOST_CALLS)))


def median_within(seconds: float, sample: Callable[[], float]) -> float:
    sample()  # refills the cache
    deadline = time.perf_counter() + seconds
    samples = [sample() for _ in range(LEAST_SAMPLES)]
    while len(samples) < MOST_SAMPLES and time.perf_counter() < deadline:
        samples.append(sample())
    return statistics.median(samples)


def repeated(call: Call, count: int) -> Call:
    def call_repeatedly() -> None:
        for _ in range(count):
            call()

    return call_repeatedly


def measure(
    launch: str,
    prepare: Callable[[int], Call],
    sample: Callable[[Call, bool], float],
    seconds: float,
) -> Timing:
    """`prepare(n)` gives work of n calls, and `sample(work, cold)` its microseconds."""
    single = prepare(1)
    calls = calls_in_warm_sample(median_within(0, lambda: sample(single, False)))
    batch = prepare(calls) if calls > 1 else single
    warm = median_within(seconds / 2, lambda: sample(batch, False)) / calls
    cold = median_within(seconds / 2, lambda: sample(single, True))
    return Timing(launch, warm, cold)


class WallTimer:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._flushed = torch.empty(CPU_FLUSH_BYTES, dtype=torch.uint8)

    def time(self, call: Call) -> list[Timing]:
        repeated(call, WARM_UP_CALLS)()
        return [measure("plain", lambda count: repeated(call, count), self._sample, self._seconds)]

    def _sample(self, work: Call, cold: bool) -> float:
        if cold:
            self._flushed.fill_(1)
        start = time.perf_counter()
        work()
        return 1e6 * (time.perf_counter() - start)

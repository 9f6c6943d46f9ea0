"""Times PyTorch on a GPU as harness/worker/sampler.cpp times ours."""

import time
from functools import partial

import torch

from .results import Timing
from .sampling import WARM_UP_CALLS, Call, measure, repeated

LEAST_DELAY_SECONDS = 200e-6
MOST_DELAY_SECONDS = 0.05
CYCLES_A_SECOND = 2e9  # on a slower GPU the delay is only longer


class CudaTimer:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._delay_seconds = LEAST_DELAY_SECONDS
        cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        self._flushed = torch.empty(2 * cache_bytes, dtype=torch.uint8, device="cuda")
        self._start = torch.cuda.Event(enable_timing=True)
        self._stop = torch.cuda.Event(enable_timing=True)

    def time(self, call: Call) -> list[Timing]:
        """First without the host's launch overhead, then with it."""
        repeated(call, WARM_UP_CALLS)()
        launches = partial(repeated, call)
        delayed = partial(self._sample, delayed=True)
        plain = measure("plain", launches, partial(self._sample, delayed=False), self._seconds)
        try:
            return [measure("graph", partial(capture, call), delayed, self._seconds), plain]
        except RuntimeError:
            return [measure("blocked", launches, delayed, self._seconds), plain]

    def _sample(self, work: Call, cold: bool, delayed: bool) -> float:
        if cold:
            self._flushed.fill_(1)
        if delayed:
            # The GPU spins while the host enqueues, so the events see none of the host's time.
            torch.cuda._sleep(int(self._delay_seconds * CYCLES_A_SECOND))
        else:
            torch.cuda.synchronize()  # or launches would hide behind the flush
        began = time.perf_counter()
        self._start.record()
        work()
        self._stop.record()
        enqueueing = time.perf_counter() - began
        self._delay_seconds = min(max(3 * enqueueing, LEAST_DELAY_SECONDS), MOST_DELAY_SECONDS)
        self._stop.synchronize()
        return 1e3 * float(self._start.elapsed_time(self._stop))


def capture(call: Call, count: int) -> Call:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    # torch.cuda.graph does not restore the current stream after a failed capture, but this does.
    with torch.cuda.stream(stream):
        # Libraries set themselves up at a stream's first call, which a capture cannot hold.
        repeated(call, WARM_UP_CALLS)()
        with torch.cuda.graph(graph, stream=stream):
            repeated(call, count)()
    replay: Call = graph.replay
    return replay

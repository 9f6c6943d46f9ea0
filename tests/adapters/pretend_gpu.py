"""An adapter on a pretended GPU, which runs the package's GPU code on the CPU."""

import time
from types import SimpleNamespace

import torch
from moe_conform import _gpu


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, later):
        return 1000 * (later.at - self.at)


PROPERTIES = SimpleNamespace(
    name="Pretended", major=9, minor=0, total_memory=1 << 30, L2_cache_size=1 << 16
)
CUDA = {
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "set_device": lambda ordinal: None,
    "get_device_properties": lambda ordinal: PROPERTIES,
    "Event": Event,
    "_sleep": lambda cycles: None,
    "current_stream": lambda: SimpleNamespace(query=lambda: False),
    "synchronize": lambda: None,
}
assert set(CUDA) <= set(dir(torch.cuda))
pretended = {"cuda": SimpleNamespace(**CUDA), "device": lambda *_: torch.device("cpu")}
_gpu.import_framework = lambda name: SimpleNamespace(**vars(torch) | pretended)

DEVICE = "cuda"


def topk_select(logits, k):
    weights, ids = logits.softmax(1).topk(k)
    return {"ids": ids, "weights": weights}

#!/usr/bin/env python3
"""Times our judging of top-8 of 8192 x 256 with a bias, beside the usual check in PyTorch.

Both get the cores that this process may use, so `taskset` sets the threads of both.
"""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path

import torch

BENCHMARK = Path(__file__).resolve().parent.parent / "build/benchmarks/harness_benchmark"
ROUNDS = 7


def route(logits: torch.Tensor, bias: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scores = logits.softmax(1)
    ids = (scores + bias).topk(8).indices
    return ids, scores.gather(1, ids)


def time_torch() -> float:
    logits, bias = 2 * torch.randn(8192, 256), 0.1 * torch.rand(256)
    answer = route(logits, bias)
    times = []
    for _ in range(15):
        start = time.perf_counter()
        torch.testing.assert_close(answer, route(logits, bias), rtol=1e-5, atol=1e-5)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def time_ours() -> float:
    command = [str(BENCHMARK), "--benchmark_filter=judge/topk.*k=8,bias", "--benchmark_format=json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return float(result["benchmarks"][0]["real_time"])


def main() -> None:
    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    theirs, ours = zip(*((time_torch(), time_ours()) for _ in range(ROUNDS)), strict=True)
    ratio = statistics.median(a / b for a, b in zip(theirs, ours, strict=True))
    print(
        f"{threads} threads: PyTorch {torch.__version__} {statistics.median(theirs):.1f} ms, "
        f"moe-conform {statistics.median(ours):.1f} ms, {ratio:.1f} times as fast"
    )


if __name__ == "__main__":
    main()

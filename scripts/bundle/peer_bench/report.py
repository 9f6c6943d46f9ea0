"""Results as text and as JSON."""

from dataclasses import asdict
from typing import Any

from .results import CaseResult, Results, Side, Timing

TARGET_OPERATIONS = ("topk_select", "capacity_gate")
TARGET_RATIO = 3

GPU_METHOD = """\
Times are by CUDA events. Cold is one call after filling a buffer of twice the L2. Launches:
  graph    replay of a CUDA graph, with no host overhead: compare like with like here
  blocked  capture failed, so launches queue behind a delay, which also hides the host
  plain    launched on an idle GPU, with the host's overhead, which a graph of ours does not pay"""
CPU_METHOD = """\
PyTorch runs on one thread, by the wall clock. Cold is one call after filling a large buffer."""
SIMULATED_WARNING = "Ours is simulated on the CPU: these times and ratios say nothing of a GPU."


def heading(results: Results) -> str:
    lines = [
        f"{results.implementation} against PyTorch {results.torch_version} on "
        f"{results.device_name}; cases selected: {results.selected}",
        "A ratio is PyTorch's median time over ours, so above 1 ours is faster.",
        GPU_METHOD if results.on_gpu else CPU_METHOD,
    ]
    return "\n".join([*lines, SIMULATED_WARNING] if results.simulated else lines)


def side_rows(case: CaseResult, label: str, side: Side) -> list[str]:
    if side.problem:
        return [f"  {label:<9}{side.problem}"]
    rows = []
    for timing in side.timings:
        row = f"  {label:<9}{timing.launch:<8}{timing.warm:>11.2f}{timing.cold:>11.2f}"
        if side is not case.ours:
            row += "".join(f"{ratio:>#11.3g}x" for ratio in case.ratios(timing))
        if case.simulated:
            row += "  simulated" if side is case.ours else "  against simulated"
        rows.append(row)
    return rows


def case_table(case: CaseResult) -> str:
    lines = ["", case.name]
    if case.not_compared:
        return "\n".join([*lines, f"  {case.not_compared}"])
    if case.ours.timings:
        lines.append(f"{'':11}launch  {'warm us':>11}{'cold us':>11}  warm ratio  cold ratio")
    for label, side in {"ours": case.ours, **case.peers}.items():
        lines += side_rows(case, label, side)
    return "\n".join(lines)


def target_lines(results: Results) -> list[str]:
    cases = [
        case
        for case in results.cases
        if case.operation in TARGET_OPERATIONS and not case.not_compared
    ]
    if not cases or not results.on_gpu:
        return []
    lines = [f"Target: top-k and gates {TARGET_RATIO}x faster than PyTorch eager, warm and cold."]
    for label, plain in [("without PyTorch's launch overhead", False), ("with it", True)]:
        ratios = [
            min(case.ratios(timing))
            for case in cases
            for timing in case.peers.get("eager", Side()).timings
            if (timing.launch == "plain") == plain
        ]
        met = sum(ratio >= TARGET_RATIO for ratio in ratios)
        least = f", least ratio {min(ratios):.2f}x" if ratios else ""
        lines.append(f"  {label}: met in {met} of {len(cases)} cases{least}")
    return lines


def summary(results: Results) -> str:
    failed = sum(case.failed for case in results.cases)
    left_out = sum(bool(case.not_compared) for case in results.cases)
    compared = len(results.cases) - failed - left_out
    lines = ["", f"{compared} compared, {failed} with a failure, {left_out} not compared"]
    lines += [SIMULATED_WARNING] if results.simulated else target_lines(results)
    return "\n".join(lines)


def case_json(case: CaseResult) -> dict[str, Any]:
    def with_ratios(timing: Timing) -> dict[str, Any]:
        warm, cold = case.ratios(timing)
        return {**asdict(timing), "warm_ratio": warm, "cold_ratio": cold}

    peers = {
        mode: {**asdict(side), "timings": [with_ratios(timing) for timing in side.timings]}
        for mode, side in case.peers.items()
    }
    return {**asdict(case), "peers": peers}


def to_json(results: Results) -> dict[str, Any]:
    return {
        "tool": "peer-bench",
        "unit": "us",
        "complete": len(results.cases) == results.selected,
        "simulated": results.simulated,
        **asdict(results),
        "cases": [case_json(case) for case in results.cases],
    }

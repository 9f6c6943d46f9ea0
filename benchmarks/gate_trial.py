#!/usr/bin/env python3
"""Measures the time gate's false alarms and detections on this machine, with real timings.

Usage: gate_trial.py stored|same|slowed FOLDER [TRIALS]. Reports already in FOLDER are reused.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parent.parent / "build"
PROGRAM = BUILD / "moe-conform"
PLUGIN = BUILD / "tests/libvariants.so"
# A smaller budget than the default, which only makes the gate's work harder.
BENCH = ["--bench", "--bench-time", "0.02"]
OPERATIONS = [
    "topk_select",
    "capacity_gate",
    "permute",
    "combine",
    "train",
    "loss_scaler",
    "global_scatter",
    "global_gather",
]


def run(output: Path, *arguments: str | Path) -> Any:
    if not output.exists():
        done = subprocess.run([PROGRAM, *arguments, "--json", output], stdout=subprocess.DEVNULL)
        if done.returncode > 1:
            sys.exit(done.returncode)
    return json.loads(output.read_text())


def stored(folder: Path, trial: int) -> bool:
    """Whether comparing one invocation with the one before raises an alarm."""
    paths = [folder / f"stored{i}.json" for i in (trial, trial + 1)]
    for path in paths:
        run(path, *BENCH, "--impl", PLUGIN, "--repeat", "3")
    comparison = folder / "comparison.json"
    comparison.unlink(missing_ok=True)
    return bool(run(comparison, "compare", *paths)["regressed"])


def slower_operations(output: Path, implementation: Path) -> set[str]:
    report = run(output, *BENCH, "--impl", implementation, "--against", PLUGIN)
    return {v["operation"] for v in report["against"]["verdicts"] if v["verdict"] == "slower"}


def same(folder: Path, trial: int) -> bool:
    return bool(slower_operations(folder / f"same{trial}.json", PLUGIN))


def slowed(folder: Path, trial: int) -> bool:
    """Whether a plug-in that is 20% slower in one operation is caught in that operation."""
    operation = OPERATIONS[trial % len(OPERATIONS)]
    copy = Path(shutil.copy(PLUGIN, folder / f"slower_{operation}.variant"))
    return operation in slower_operations(folder / f"slowed{trial}.json", copy)


def main() -> None:
    kinds = {kind.__name__: kind for kind in (stored, same, slowed)}
    if len(sys.argv) not in (3, 4) or sys.argv[1] not in kinds:
        sys.exit(__doc__)
    folder = Path(sys.argv[2]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    trials = int(sys.argv[3]) if len(sys.argv) == 4 else 20
    alarms = [trial for trial in range(trials) if kinds[sys.argv[1]](folder, trial)]
    print(f"{sys.argv[1]}: {len(alarms)} of {trials} trials raised an alarm: {alarms}")


if __name__ == "__main__":
    main()

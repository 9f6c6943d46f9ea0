"""Calls moe-conform."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import BAD_USAGE, CANNOT_RUN, FAILED, Stop
from .results import CaseResult, Side, Timing


def find_program(given: Path | None) -> Path:
    beside = Path(__file__).resolve().parent.parent
    usual = [beside / "moe-conform", beside.parent.parent / "build/moe-conform"]
    places = [given] if given else usual
    for place in places:
        if place.is_file() and os.access(place, os.X_OK):
            return place.absolute()
    raise Stop(BAD_USAGE, f"no program at {' or '.join(map(str, places))}; see --program")


def describe_outcome(case: dict[str, Any]) -> str:
    messages = [failure["message"] for failure in case.get("failures", [])]
    return str(messages[0] if messages else case.get("reason", case["status"]))


def holds_verdict(report: Path) -> bool:
    try:
        return bool(json.loads(report.read_text())["cases"])
    except (OSError, ValueError):
        return False


@dataclass
class Program:
    path: Path
    implementation: str
    on_gpu: bool
    bench_seconds: float

    def list_cases(self, filters: list[str]) -> list[str]:
        return self._call("list", *self._selection(filters)).split()

    def export(self, name: str, folder: Path) -> Path:
        """`folder` must hold no other case file."""
        self._call("export", *self._selection([name]), "--dir", str(folder))
        (path,) = folder.rglob("*.safetensors")
        return path

    def check(self, path: Path) -> str:
        """Returns what is wrong with the file's answer, or nothing."""
        case = self._report(path.parent, "check", str(path))["cases"][0]
        return "" if case["status"] == "pass" else describe_outcome(case)

    def time_ours(self, result: CaseResult, folder: Path) -> None:
        options = ["--impl", self.implementation, "--bench-time", str(self.bench_seconds)]
        report = self._report(folder, *self._selection([result.name]), *options)
        result.simulated = report["implementation"]["simulated"]
        if self.on_gpu != (report["environment"]["gpu"] is not None and not result.simulated):
            raise Stop(BAD_USAGE, f"{self.implementation} and PyTorch are on different devices")
        case = report["cases"][0]
        if case["status"] in ("unsupported", "skipped"):
            result.not_compared = f"ours is {case['status']}: {describe_outcome(case)}"
        elif case["status"] != "pass" or "timing" not in case:
            result.ours.problem = f"{case['status']}: {describe_outcome(case)}"
        else:
            warm, cold = case["timing"]["warm"], case["timing"]["cold"]
            timing = Timing(warm["launch"], warm["median"], cold["median"])
            result.ours = Side([timing], sorted(case["outputs"]))

    def _selection(self, filters: list[str]) -> list[str]:
        size = "large" if self.on_gpu else "small"
        return ["--bench", "--bench-size", size, *(f"--filter={glob}" for glob in filters)]

    def _report(self, folder: Path, *arguments: str) -> Any:
        path = folder / "report.json"
        path.unlink(missing_ok=True)  # an earlier verdict must never be read as this one
        self._call(*arguments, "--json", str(path), report=path)
        return json.loads(path.read_text())

    def _call(self, *arguments: str, report: Path | None = None) -> str:
        done = subprocess.run([str(self.path), *arguments], capture_output=True, text=True)
        if done.returncode == 0 or (report is not None and holds_verdict(report)):
            return done.stdout
        status = done.returncode if done.returncode in (BAD_USAGE, CANNOT_RUN) else FAILED
        raise Stop(status, done.stderr.strip() or f"{self.path} ended with {done.returncode}")

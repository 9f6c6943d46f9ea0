"""Edits copies of real reports, for the tests of the commands that read them."""

import copy
import json
import random

from support import call

HOSTILE = "<script>alert(1)</script> ]]> a|b `c` & \x1b[31m\x00\n\uffff"
GPU = {"name": "Test GPU", "count": 1, "compute_capability": 90, "memory_bytes": 80 << 30}


def save(path, report):
    path.write_text(json.dumps(report))
    return path


def waive(folder, *waivers, encoding="utf-8"):
    path = folder / "waivers.json"
    listed = [{"reason": "known", **waiver} for waiver in waivers]
    path.write_text(
        json.dumps({"version": 1, "waivers": listed}, indent=1), encoding, newline="\r\n"
    )
    return ("--waivers", path)


def edited(report, **first_case):
    report = copy.deepcopy(report)
    report["cases"][0].update(first_case)
    return report


def with_cases(report, cases):
    return {**copy.deepcopy(report), "cases": copy.deepcopy(cases), "selected": len(cases)}


def on_gpu(report, **gpu):
    report = copy.deepcopy(report)
    report["implementation"] = {"name": "cuda", "simulated": False}
    report["environment"]["gpu"] = GPU | gpu
    for case in report["cases"]:
        (case.get("timing") or {})["simulated"] = False
    return report


def with_times(report, runs, seed, noise=0.005, factor=lambda case: 1):
    """Made-up times of 100 us. All cases of a run share its noise, and each has some of its own."""
    report, draw = copy.deepcopy(report), random.Random(seed)
    speeds = [draw.lognormvariate(0, noise) for _ in range(runs)]
    for case in report["cases"]:
        for cache in ("warm", "cold"):
            case["timing"][cache]["rounds"] = [
                {"run": run, "pass": 0, "calls": 1, "cpu": 1, "samples": [time]}
                for run, speed in enumerate(speeds)
                for time in [100 * speed * factor(case) * draw.lognormvariate(0, 0.005)]
            ]
    return report


def compare(folder, baseline, new, *arguments):
    """The run's report is the comparison's JSON."""
    paths = save(folder / "baseline.json", baseline), save(folder / "new.json", new)
    run = call("compare", *paths, "--json", folder / "comparison.json", *arguments)
    assert run.code < 2, run.err
    run.report = json.loads((folder / "comparison.json").read_text())
    assert run.report["regressed"] == (run.code == 1)
    return run

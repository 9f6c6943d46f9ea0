"""Limits on memory and files, output without end, and processes that must not outlive a run."""

import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from machines import PRETEND_MACHINE, WRAPPED, pretend_files, wrapped
from support import (
    PROGRAM,
    TINY,
    VARIANTS,
    call,
    environment,
    judge,
    processes_with,
    read_report,
    wait_until,
)

GIB = 1 << 30
MOUNTS = {
    1: "40 36 0:36 {} /mock rw,relatime shared:9 - cgroup cgroup rw,cpu,memory",
    2: "40 36 0:36 {} /mock rw,relatime - cgroup2 cgroup2 rw",
}
NAMES = {
    1: ("4:cpu,memory:", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    2: ("0::", "memory.max", "memory.current", "inactive_file"),
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("mounted", "limited"),
    [("/", "/slurm/job/step"), ("/", "/slurm/job"), ("/", ""), ("/slurm", "/job")],
)
def test_free_memory_is_within_the_processs_own_cgroups(
    tmp_path: Path, version: int, mounted: str, limited: str
) -> None:
    line, limit, usage, cache = NAMES[version]
    files = {
        "proc/meminfo": f"MemAvailable: {100 << 20} kB",
        "proc/self/cgroup": f"9:pids:/other\n{line}/slurm/job/step",
        "proc/self/mountinfo": MOUNTS[version].format(mounted),
        f"mock/other/{limit}": GIB,
        f"mock/slurm/job/step/{limit}": "max" if version == 2 else 2**63 - 4096,
        f"mock{limited}/{limit}": 8 * GIB,
        f"mock{limited}/{usage}": 5 * GIB,
        f"mock{limited}/memory.stat": f"shmem {GIB}\n{cache} {2 * GIB}",
    }
    run = call("devices", env=environment(**pretend_files(tmp_path, files)))
    assert ", 5.0 GiB free" in run.out


def under_file_limit(kibibytes: int, *arguments: object) -> list[object]:
    return ["-c", f'ulimit -f {kibibytes}; exec "$0" "$@"', PROGRAM, *arguments]


@pytest.mark.parametrize(
    "large",
    [
        pytest.param("topk/x/tokens=4096,experts=256,k=2", id="inputs"),
        pytest.param("scatter/x/op=permute,tokens=64,experts=8,k=8,hidden=1024", id="outputs"),
    ],
)
def test_a_file_size_limit_skips_the_case_and_is_named(large: str) -> None:
    run = judge(*under_file_limit(1024, "--filter", large, "--filter", TINY), program="bash")
    assert run.statuses == ["skipped", "pass"]
    assert "`ulimit -f` allows those only 1024 KiB" in run.cases[0]["reason"]


def test_output_without_end_is_not_stored() -> None:
    # A worker's output in a file or in shared memory would break this limit at once.
    command = under_file_limit(1024, "--impl", WRAPPED, "--filter", TINY, "--timeout", 1)
    [case] = judge(*command, program="bash", env=environment("floods")).cases
    assert case["status"] == "timeout"
    assert 3000 < len(case["log"]) < 3100


def test_both_ends_of_long_output_are_kept() -> None:
    [case] = wrapped("chatters", "--filter", TINY).cases
    assert re.fullmatch(r"first words\n\.{1488}\n\.\.\.\n\.{1488}\nlast words\n", case["log"])


def test_a_killed_supervisor_leaves_no_process() -> None:
    marker = uuid.uuid4().hex
    command = [PROGRAM, "--filter", TINY, "--impl", VARIANTS]
    with subprocess.Popen(command, env=environment("hangs", MARKER=marker)) as process:
        # The supervisor, its worker, and the child that the worker starts as it hangs.
        wait_until(lambda: len(processes_with(marker)) == 3)
        process.kill()
    wait_until(lambda: not processes_with(marker))


def test_an_interrupt_ends_a_case_that_never_looks_for_one(tmp_path: Path) -> None:
    call("export", "--filter", TINY, "--dir", tmp_path / "cases")
    [good] = (tmp_path / "cases").rglob("*.safetensors")
    stuck, path = tmp_path / "stuck.safetensors", tmp_path / "report.json"
    stuck.write_bytes(good.read_bytes())
    env = environment(LD_PRELOAD=PRETEND_MACHINE, MOE_TEST_STUCK_FILE=str(stuck))
    command = [PROGRAM, "replay", good, stuck, "--jobs", "1", "--json", path]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.readline() == b"stuck\n"
            process.terminate()
            process.wait(30)
        finally:
            process.kill()
    assert process.returncode == 128 + signal.SIGTERM
    report = read_report(path)
    assert (report["complete"], [case["status"] for case in report["cases"]]) == (False, ["pass"])


def test_a_plug_in_that_hangs_while_loading_is_exit_3() -> None:
    env = environment("hangs_while_loading")
    run = call("--impl", WRAPPED, "--timeout", 0.5, env=env)
    assert run.code == 3
    assert "did not load in 10.5 s" in run.err


def test_an_adapters_function_can_go_to_a_spawned_process(tmp_path: Path) -> None:
    adapter = tmp_path / "my adapter.py"
    adapter.write_text(
        "import multiprocessing\n"
        "import numpy as np\n"
        "ARRAYS = 'numpy'\n"
        "def route(logits, k):\n"
        "    scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)\n"
        "    ids = np.argsort(-scores, axis=1)[:, :k]\n"
        "    return {'ids': ids, 'weights': np.take_along_axis(scores, ids, 1)}\n"
        "def topk_select(logits, k):\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        return pool.apply(route, (logits, k))\n"
    )
    run = judge("--impl", adapter, "--python", sys.executable, "--filter", TINY, "--timeout", 20)
    assert run.statuses == ["pass"]


@pytest.mark.parametrize(("kills", "status"), [(7, "crash"), (8, "skipped")])
def test_a_worker_killed_for_lack_of_memory_is_no_crash(tmp_path, kills, status):
    variables = pretend_files(tmp_path, {"proc/vmstat": "oom_kill 7"})
    (tmp_path / "mine.py").write_text(f"""
import os, pathlib, signal
ARRAYS = "numpy"
def topk_select(logits, k):
    pathlib.Path(__file__).with_name("proc").joinpath("vmstat").write_text("oom_kill {kills}")
    os.kill(os.getpid(), signal.SIGKILL)
""")
    options = ("--impl", tmp_path / "mine.py", "--python", sys.executable, "--filter", TINY)
    run = judge(*options, env=environment(**variables))
    assert run.statuses == [status]
    assert ("lack of memory" in run.cases[0]["reason"]) == (status == "skipped")

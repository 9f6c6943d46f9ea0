"""Cases with dozens of ranks: who is started for them, and when."""

import sys
from pathlib import Path
from typing import Any

import pytest
from machines import STAND_IN, free_memory, scatter, wrapped
from support import TINY, VARIANTS, Run, environment, judge

SMALL = [f"--filter=topk/tiny/tokens={tokens},experts=8,k=2" for tokens in range(1, 121)]


def count_starts(folder: Path, variant: str, *arguments: Any, **variables: str) -> tuple[Run, int]:
    """Without the worker that only shows that the plug-in loads."""
    starts = folder / "starts"
    run = wrapped(variant, *arguments, MOE_TEST_STARTS=str(starts), **variables)
    return run, len(starts.read_text().split()) - 1


def test_many_workers_are_started_once_whatever_the_jobs(tmp_path: Path) -> None:
    cases = [scatter(n, op) for n in (16, 32, 64) for op in ("global_scatter", "global_gather")]
    run, starts = count_starts(tmp_path, "plain", *cases[:3], *SMALL[:9], *cases[3:], "--jobs", 3)
    assert set(run.statuses) == {"pass"}
    assert 64 <= starts <= 64 + 2


def test_they_do_not_wait_through_a_long_run_of_other_cases(tmp_path: Path) -> None:
    cases = [scatter(16), *SMALL, scatter(16, "global_gather")]
    run, starts = count_starts(tmp_path, "plain", *cases, "--jobs", 1)
    assert set(run.statuses) == {"pass"}
    assert starts == 2 * 16


def test_a_plug_in_declines_before_further_ranks_start(tmp_path: Path) -> None:
    run, starts = count_starts(tmp_path, "few_ranks", scatter(64), "--filter", TINY, "--jobs", 1)
    assert (run.statuses, starts) == (["unsupported", "pass"], 1)
    assert run.cases[0]["reason"] == "rank 0: at most 8 ranks"


@pytest.mark.parametrize(
    ("function", "starts"),
    [
        ("def global_scatter(x, local_count): pass", 1),
        ("def global_scatter(x, local_count, ranks): raise moe_conform.Unsupported('no')", 2),
    ],
)
def test_so_does_an_adapter(tmp_path: Path, function: str, starts: int) -> None:
    adapter, log = tmp_path / "mine.py", tmp_path / "starts"
    adapter.write_text(
        f"import moe_conform\nARRAYS = 'numpy'\nopen({str(log)!r}, 'a').write('.')\n{function}"
    )
    run = judge("--impl", adapter, "--python", sys.executable, scatter(64))
    assert run.statuses == ["unsupported"]
    assert len(log.read_text()) == 1 + starts


def test_ranks_that_do_not_fit_are_skipped_by_what_a_worker_takes(tmp_path: Path) -> None:
    cases = (scatter(32), scatter(4), "--jobs", 1)
    memory = free_memory(tmp_path, 400)
    run, starts = count_starts(tmp_path, "heavy", *cases, **memory)
    assert (run.statuses, starts) == (["skipped", "pass"], 4)
    assert run.cases[0]["reason"].startswith("not enough memory for 32 ranks: 31 more workers")
    assert wrapped("plain", *cases, **memory).statuses == ["pass", "pass"]


def test_jobs_are_as_many_as_fit(tmp_path: Path) -> None:
    memory = free_memory(tmp_path, 60)
    run, starts = count_starts(tmp_path, "heavy", *SMALL, "--jobs", 8, **memory)
    assert (run.code, starts) == (0, 1)


def on_small_gpu(folder: Path, mebibytes: int, *arguments: Any) -> Run:
    env = environment(
        MOE_TEST_GPUS="1", MOE_TEST_GPU_MIB=str(mebibytes), MOE_TEST_NCCL_FOLDER=str(folder)
    )
    return judge("--impl", VARIANTS, "--nccl", STAND_IN, *arguments, env=env)


def test_ranks_that_do_not_fit_on_the_gpu_are_skipped(tmp_path: Path) -> None:
    run = on_small_gpu(tmp_path, 1000, scatter(16), scatter(8))
    assert run.statuses == ["skipped", "pass"]
    assert run.cases[0]["reason"] == (
        "not enough GPU memory for 16 ranks: 14 more workers would need about 125 MiB each, "
        "and 800 MiB is free"
    )


def test_other_jobs_workers_make_room(tmp_path: Path) -> None:
    cases = [f"{scatter(8)},most_rows={rows}" for rows in range(1, 7)]
    assert set(on_small_gpu(tmp_path, 1000, *cases, "--jobs", 3).statuses) == {"pass"}


def test_start_up_is_outside_the_timeout() -> None:
    assert wrapped("slow_context", scatter(2), "--timeout", 0.9).statuses == ["pass"]

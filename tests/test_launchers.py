"""Where ranks run under a launcher, and launchers that cannot be used. Hosts and GPUs are mocks."""

import os
import signal
import subprocess
import uuid
from pathlib import Path
from typing import Any

import pytest
from machines import MPIRUN, STAND_IN, WRAPPED, free_memory, hosts, launch_each, scatter
from support import (
    PROGRAM,
    TINY,
    VARIANTS,
    Run,
    call,
    environment,
    judge,
    processes_with,
    read_report,
    wait_until,
)

SRUN = {
    "SLURM_NODELIST": "node1",
    "SLURM_JOBID": "1",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "2",
}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2", "RANK": "1"}
AS_SRUN_WITH_PMIX = ["unset OMPI_COMM_WORLD_SIZE; SLURM_STEP_NUM_TASKS=2"] * 2


def on_gpus(folder: Path, gpus: int, settings: list[str], *arguments: Any) -> Run:
    env = environment(MOE_TEST_GPUS=str(gpus), MOE_TEST_NCCL_FOLDER=str(folder))
    command = launch_each(settings, "--impl", VARIANTS, "--nccl", STAND_IN, *arguments)
    run = judge(*command, program="mpirun", env=env)
    assert run.code == 0, run.out
    return run


def wiring(run: Run) -> list[tuple[str, bool]]:
    return [(case["transport"], case.get("shares_gpu", False)) for case in run.cases]


@pytest.mark.parametrize("transport", ["auto", "nccl"])
def test_two_processes_use_all_their_gpus(tmp_path: Path, transport: str) -> None:
    run = on_gpus(tmp_path, 8, hosts("aa"), scatter(8), "--transport", transport)
    assert wiring(run) == [("nccl", False)]
    assert set((tmp_path / "sends").read_text().splitlines()) == {"8 direct"}


@pytest.mark.parametrize(("transport", "crowded"), [("auto", "mpi"), ("nccl", "nccl")])
def test_four_processes_make_no_more_of_two_gpus(
    tmp_path: Path, transport: str, crowded: str
) -> None:
    run = on_gpus(tmp_path, 2, hosts("aaaa"), scatter(4), scatter(2), "--transport", transport)
    assert wiring(run) == [(crowded, True), ("nccl", False)]


@pytest.mark.parametrize(("second", "wanted"), [(0, ("mpi", True)), (1, ("nccl", False))])
def test_a_process_may_see_only_its_own_gpu(tmp_path: Path, second: int, wanted: Any) -> None:
    settings = ["MOE_TEST_FIRST_GPU=0", f"MOE_TEST_FIRST_GPU={second}"]
    assert wiring(on_gpus(tmp_path, 1, settings, scatter(2))) == [wanted]


def test_ranks_are_dealt_across_hosts_and_each_case_records_them(tmp_path: Path) -> None:
    run = on_gpus(tmp_path, 2, hosts("aabb"), scatter(2), scatter(4), "--filter", TINY)
    assert ["".join(case["hosts"]) for case in run.cases] == ["ab", "abab", "a"]
    assert wiring(run)[:2] == [("nccl", False)] * 2


def test_a_host_that_cannot_run_the_implementation_is_exit_3() -> None:
    settings = ["MOE_TEST_HOST=a", "MOE_TEST_HOST=b; MOE_TEST_VARIANT=no_kernel_image"]
    run = call(*launch_each(settings, "--impl", WRAPPED, scatter(2)), program="mpirun")
    assert run.code == 3
    assert "cannot run in MPI process 1, on b: an empty kernel does not run" in run.err


def test_each_hosts_memory_counts(tmp_path: Path) -> None:
    root = free_memory(tmp_path, 60)["MOE_TEST_ROOT"]
    settings = ["MOE_TEST_HOST=a", f"MOE_TEST_HOST=b; MOE_TEST_ROOT={root}"]
    command = launch_each(settings, "--impl", WRAPPED, scatter(16), scatter(4))
    run = judge(*command, program="mpirun", env=environment("heavy"))
    assert run.statuses == ["skipped", "pass"]
    assert "not enough memory on b for 16 ranks" in run.cases[0]["reason"]


def test_a_limit_on_another_host_costs_one_case() -> None:
    large = "--filter=scatter/x/op=global_scatter,ranks=2,experts=8,hidden=300000"
    command = launch_each(
        ["MOE_TEST_HOST=a", "MOE_TEST_HOST=b; ulimit -f 10000"], large, scatter(2)
    )
    run = judge(*command, program="mpirun")
    assert run.statuses == ["skipped", "pass"]
    assert run.cases[0]["reason"].startswith("on b: cannot write to shared memory")


def test_workers_are_not_bound_to_their_processs_core() -> None:
    marker = uuid.uuid4().hex
    bound = [word.replace("none", "hwthread") for word in MPIRUN[:4]] + MPIRUN[4:]
    command = ["mpirun", *bound, "-n", "2", PROGRAM, "--impl", VARIANTS, scatter(2)]

    def workers() -> list[int]:
        found = []
        for pid in processes_with(marker):
            try:
                if b"--internal-worker" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    found.append(int(pid))
            except OSError:
                continue
        return found

    with subprocess.Popen(command, env=environment("rank_stalls", MARKER=marker)) as launcher:
        wait_until(lambda: len(workers()) == 2)
        cores = [os.sched_getaffinity(pid) for pid in workers()]
        launcher.terminate()
    assert cores == [os.sched_getaffinity(0)] * 2


@pytest.mark.parametrize("pmi", [{}, {"PMI_SIZE": "2", "PMI_RANK": "0"}])
def test_srun_without_pmix_is_exit_3_with_the_remedy(pmi: dict[str, str]) -> None:
    run = call("--filter", TINY, env=environment(**SRUN, **pmi))
    assert (run.code, run.out) == (3, "")
    assert "srun --mpi=pmix" in run.err and "--ignore-launcher" in run.err


@pytest.mark.parametrize(("variant", "code"), [("plain", 0), ("other_layout", 1)])
def test_srun_with_pmix_gives_the_runs_own_exit_code(variant: str, code: int) -> None:
    command = launch_each(AS_SRUN_WITH_PMIX, "--impl", VARIANTS, scatter(2))
    run = judge(*command, program="mpirun", env=environment(variant))
    assert (run.code, run.cases[0]["transport"]) == (code, "mpi")


def test_an_interrupt_reaches_the_run_under_srun(tmp_path: Path) -> None:
    path, pid = tmp_path / "report.json", tmp_path / "pid"
    settings = [f"{AS_SRUN_WITH_PMIX[0]}; echo $$ >{pid}", AS_SRUN_WITH_PMIX[1]]
    cases = ("--impl", VARIANTS, "--filter", TINY, scatter(2), "--json", path)
    command = ["mpirun", *map(str, launch_each(settings, *cases))]
    with subprocess.Popen(command, env=environment("rank_stalls")) as launcher:
        wait_until(path.exists)
        os.kill(int(pid.read_text()), signal.SIGTERM)
    assert launcher.returncode == 128 + signal.SIGTERM
    assert [case["status"] for case in read_report(path)["cases"]] == ["pass"]


def test_torchrun_is_refused_unless_each_process_has_a_shard() -> None:
    run = call("--filter", TINY, env=environment(**TORCHRUN))
    assert (run.code, run.out) == (2, "")
    assert "torchrun's 2 processes" in run.err and "--ignore-launcher" in run.err
    assert call("--filter", TINY, "--shard", "1/1", env=environment(**TORCHRUN)).code == 0


@pytest.mark.parametrize("launcher", [SRUN, TORCHRUN, {"OMPI_COMM_WORLD_SIZE": "2"}])
def test_a_launcher_can_be_ignored(launcher: dict[str, str]) -> None:
    env = environment(**launcher)
    run = judge(scatter(2), "--ignore-launcher", env=env)
    assert (run.code, run.cases[0]["transport"]) == (0, "local")
    assert call("--ignore-launcher", "--transport", "mpi", env=env).code == 2

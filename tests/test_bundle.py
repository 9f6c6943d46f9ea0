"""The bundle, as far as a machine with no GPU can show."""

import tarfile

import pytest
from support import ROOT, TINY, call, environment, judge, read_report

# Stands in for compute-sanitizer: prints $REPORT, and runs the program.
SANITIZER = """#!/bin/sh
echo "$REPORT"
shift 6
exec "$@"
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    if "without the CUDA toolkit" in call("devices").out:
        pytest.skip("the bundle needs the CUDA toolkit")
    folder = tmp_path_factory.mktemp("a bundle")
    archive = folder / "bundle.tar.gz"
    made = call(archive, program=ROOT / "scripts/bundle.sh")
    assert made.code == 0, made.err
    assert archive.stat().st_size < 40 << 20
    call("-C", folder, "-xf", archive, program="tar")
    return folder / "moe-conform-bundle"


@pytest.mark.parametrize("own_libc", ["", "1"])
def test_it_runs_with_either_c_library(bundle, own_libc):
    env = {"PATH": "/usr/bin:/bin", "MOE_CONFORM_BUNDLED_LIBC": own_libc}
    run = judge("--filter", TINY, program=bundle / "moe-conform", env=env)
    assert run.statuses == ["pass"]
    assert run.report["environment"]["command_line"][0] == str(bundle / "moe-conform")


def gpu_check(bundle, folder, *arguments, report=""):
    tool = folder / "bin/compute-sanitizer"
    tool.parent.mkdir()
    tool.write_text(SANITIZER)
    tool.chmod(0o755)
    env = environment(PATH=f"{tool.parent}:/usr/bin:/bin", REPORT=report)
    run = call("--out", folder / "out", *arguments, program=bundle / "gpu-check.sh", env=env)
    (archive,) = (folder / "out").iterdir()
    with tarfile.open(archive) as tar:
        files = {m.name.split("/")[-1]: tar.extractfile(m).read() for m in tar if m.isfile()}
    return run, files


def test_gpu_check_without_a_gpu_says_so(bundle, tmp_path):
    run, files = gpu_check(bundle, tmp_path)
    assert run.code == 3
    assert b"could not run" in files["summary.txt"]


@pytest.mark.parametrize(
    ("impl", "report", "code"),
    [
        ("cuda-sim", "", 0),
        (ROOT / "build/tests/libhost_topk.so", "========= Invalid __global__ write", 1),
    ],
    ids=["clean", "invalid write"],
)
def test_gpu_check_collects_reports_and_heeds_the_sanitizer(bundle, tmp_path, impl, report, code):
    run, files = gpu_check(bundle, tmp_path, "--impl", impl, report=report)
    assert run.code == code, run.out
    assert b"two NCCL ranks on one GPU: could not run" in files["summary.txt"]
    for name in ("quick.json", "memcheck.json", "racecheck.json", "synccheck.json"):
        (tmp_path / name).write_bytes(files[name])
        assert read_report(tmp_path / name)["summary"]["pass"] > 0


def test_its_nightly_script_keeps_baselines_beside_it(bundle, tmp_path):
    options = ("--impl", "cuda-sim", "--filter", TINY, "--bench-time", 0.01, "--threshold", 1000)
    for more in (["--accept"], []):
        run = call(*options, *more, program=bundle / "nightly.sh", cwd=tmp_path)
        assert run.code == 0, run.err
    assert len(read_report(bundle / "results/cuda-sim.json")["cases"]) == 1
    assert call("--help", program=bundle / "peer-bench.py").code == 0

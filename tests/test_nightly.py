"""scripts/nightly.sh, and the workflow's job that calls it."""

import json
import re
import shutil
import signal
import subprocess
import textwrap
import uuid

import pytest
from reports import waive
from support import ROOT, TINY, VARIANTS, call, environment, processes_with, read_report, wait_until

SCRIPT = ROOT / "scripts/nightly.sh"
BOTH = ("--filter", TINY, "--filter", TINY + ",bias=small")
PASSING = ("--filter", "topk/tiny/tokens=4,experts=8,k=1")  # faults of the plug-in need k = 2
QUICKLY = ("--bench-time=0.001", "--threshold", 1000000, "--repeat", 3)
MINE = ("--impl", VARIANTS)


@pytest.fixture
def script(tmp_path):
    """Beside the program, as in the bundle, so that it does not check the build each time."""
    folder = tmp_path / "scripts"
    folder.mkdir()
    (folder / "moe-conform").symlink_to(ROOT / "build/moe-conform")
    return shutil.copy(SCRIPT, folder)


@pytest.fixture
def night(script, tmp_path):
    def run(variant, *arguments):
        options = ("--baseline-dir", "my baselines", *QUICKLY, *arguments)
        return call(*options, program=script, env=environment(variant), cwd=tmp_path)

    return run


def test_from_no_baseline_to_a_regression(night, tmp_path):
    out, baseline = tmp_path / "nightly-results", tmp_path / "my baselines/variants.json"
    mine = (*MINE, *BOTH)
    first = night("plain", *mine)
    assert first.code == 2 and "there is no baseline" in first.err and not baseline.exists()
    assert {path.name for path in out.iterdir()} == {"report.json", "junit.xml", "report.html"}
    assert night("plain", *mine, "--accept").code == 0
    accepted = baseline.read_bytes()
    assert night("plain", *mine, "--ignore-launcher").code == 0
    assert json.loads((out / "comparison.json").read_text())["times_gated"]
    assert "--ignore-launcher" in read_report(out / "report.json")["environment"]["command_line"]
    assert night("plain", *mine, "--seed", 1).code == 1
    assert night("plain", *mine, "--seed", 1, "--allow-ungated-times").code == 0
    assert night("bias_in_weights", *mine).code == 1
    assert "1 regression" in (out / "comparison.md").read_text()
    assert "regression: " in (out / "junit.xml").read_text()
    assert night("plain", *mine, *waive(tmp_path, {"pattern": TINY})).code == 1
    assert night("crashes", *mine, *waive(tmp_path, {"pattern": "*"})).code == 1
    assert night("declines", *mine, "--accept", "--force").code == 2
    assert night("plain", *BOTH).code == 3  # --impl cuda never falls back
    assert list(out.iterdir()) == [] and baseline.read_bytes() == accepted


def test_a_good_baseline_is_replaced_by_a_poor_one_only_by_force(night, tmp_path):
    folder = tmp_path / "my baselines"
    assert night("crashes", *MINE, *BOTH, "--accept").code == 1
    assert list(folder.iterdir()) == []
    assert night("plain", *MINE, *BOTH, *PASSING, "--accept").code == 0
    good = (folder / "variants.json").read_bytes()
    for variant, selection, cause in [
        ("crashes", BOTH, "nothing passed"),
        ("crashes", (*BOTH, *PASSING), "only 1 of the baseline's 3 passing cases still pass"),
        ("plain", (*BOTH, *PASSING, "--shard", "1/2"), "of the baseline's cases"),
        ("plain", BOTH, "lacks 1 of the baseline's cases"),
    ]:
        run = night(variant, *MINE, *selection, "--accept")
        assert run.code == 1 and cause in run.err and "--force" in run.err
        assert [path.read_bytes() for path in folder.iterdir()] == [good]
    assert night("plain", *MINE, *BOTH, "--accept", "--force").code == 0
    assert (folder / "variants.previous.json").read_bytes() == good
    assert len(read_report(folder / "variants.json")["cases"]) == 2
    known = night("bias_in_weights", *MINE, *BOTH, "--accept")
    assert known.code == 0 and "It has failing cases" in known.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--threshold", "five"], "'--threshold' must be a number"),
        (["--threshold=0.05"], "ambiguous"),
        (["--force"], "--force needs --accept"),
        (["--accept", "--baseline-dir", "/dev/null/baselines"], "/dev/null"),
    ],
)
def test_bad_usage_is_refused_before_the_run(script, tmp_path, arguments, message):
    run = call(*MINE, *BOTH, *arguments, program=script, cwd=tmp_path)
    assert run.code == 2 and message in run.err
    assert list(tmp_path.glob("nightly-results/*")) == []


def test_in_a_checkout_it_finds_the_program_and_looks_in_results(tmp_path):
    run = call(*MINE, *PASSING, *QUICKLY, program=SCRIPT, cwd=tmp_path)
    assert run.code == 2 and f"there is no baseline {ROOT}/results/variants.json" in run.err


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_and_keeps_its_report(script, tmp_path, number):
    marker = uuid.uuid4().hex
    with subprocess.Popen(
        [
            "env",
            "--default-signal",
            script,
            *MINE,
            *PASSING,
            "--filter",
            TINY,
            "--jobs=1",
            "--accept",
        ],
        env=environment("hangs", MARKER=marker),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        next(line for line in process.stdout if line.startswith("pass "))
        process.send_signal(number)
        assert process.wait(timeout=30) == 128 + number
        assert not read_report(tmp_path / "nightly-results/report.json")["complete"]
    assert list((tmp_path / "scripts/results").iterdir()) == []
    wait_until(lambda: not processes_with(marker))


def test_the_workflows_gpu_job_can_make_a_baseline_that_outlives_the_checkout(script, tmp_path):
    workflow = (ROOT / ".github/workflows/conformance.yml").read_text()
    step = textwrap.dedent(re.search(r"run: \|\n((?: {10}.*\n)+)", workflow)[1]).strip()
    more = (*MINE, *PASSING, *QUICKLY)

    def job(**inputs):
        checkout = tmp_path / "checkout"
        shutil.rmtree(checkout, ignore_errors=True)
        shutil.copytree(tmp_path / "scripts", checkout / "scripts", symlinks=True)
        env = environment(HOME=str(tmp_path), **inputs)
        return call("-ec", step + ' "$@"', "step", *more, program="bash", env=env, cwd=checkout)

    assert [job().code, job(ACCEPT="yes").code, job().code] == [2, 0, 0]

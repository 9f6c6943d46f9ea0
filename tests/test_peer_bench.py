"""The peer benchmark, on the CPU. It runs under the interpreter that MOE_TORCH_PYTHON names."""

import json
import shutil
import sys

import pytest
from support import PROGRAM, ROOT, TORCH_PYTHON, call, environment, names, needs_torch

SCRIPTS = ROOT / "scripts/bundle"
SCRIPT = SCRIPTS / "peer-bench.py"
TINY = "topk/bench_small/tokens=16,experts=8,k=2,renormalize=true,input=uniform"
GATE = "gates/bench_small/tokens=16,experts=16,k=1,factor=1.25,drop=position,input=zipf"


def bench(folder, *arguments, script=SCRIPT, **variables):
    path, scratch = folder / "peer.json", folder / "scratch"
    scratch.mkdir()
    env = environment(TMPDIR=str(scratch), TORCHINDUCTOR_COMPILE_THREADS="1", **variables)
    options = ["--bench-time", 0.01, "--json", path, *arguments]
    run = call(script, *options, program=TORCH_PYTHON, env=env)
    run.report = json.loads(path.read_text()) if path.exists() else None
    assert not list(scratch.glob("peer-bench-*"))
    return run


def wrapped_program(folder, before="pass", after="pass"):
    """moe-conform, with a line of Python on either side of it."""
    path = folder / "moe-conform"
    path.write_text(
        f"#!{sys.executable}\n"
        "import json, pathlib, subprocess, sys\n"
        f"{before}\n"
        f"code = subprocess.call([{str(PROGRAM)!r}, *sys.argv[1:]])\n"
        f"{after}\n"
        "sys.exit(code)\n"
    )
    path.chmod(0o755)
    return path


def program_that_edits_its_timing_report(folder, edit):
    after = (
        "if '--impl' in sys.argv: path = pathlib.Path(sys.argv[-1]); "
        f"report = json.loads(path.read_text()); {edit}; path.write_text(json.dumps(report))"
    )
    return wrapped_program(folder, after=after)


def rows_of(run, label):
    return [line for line in run.out.splitlines() if line.startswith(f"  {label} ")]


@needs_torch
def test_default_cases_cover_each_operation_and_are_marked_simulated(tmp_path):
    run = bench(tmp_path, "--no-compile")
    assert run.code == 0, run.out + run.err
    operations = {"topk_select", "capacity_gate", "permute", "combine", "loss_scaler", "train"}
    assert {case["operation"] for case in run.cases} == operations
    assert run.report["simulated"] and run.report["complete"] and not run.report["on_gpu"]
    for case, row in zip(run.cases, rows_of(run, "eager"), strict=True):
        assert case["simulated"] and list(case["peers"]) == ["eager"]
        (ours,), (eager,) = case["ours"]["timings"], case["peers"]["eager"]["timings"]
        for cache in ("warm", "cold"):
            assert eager[f"{cache}_ratio"] == pytest.approx(eager[cache] / ours[cache])
        assert float(row.split()[4].rstrip("x")) == pytest.approx(eager["warm_ratio"], rel=0.01)
    assert all(row.endswith("simulated") for row in rows_of(run, "ours") + rows_of(run, "eager"))
    assert "say nothing of a GPU" in run.out and "Target" not in run.out


@needs_torch
def test_a_compiled_answer_is_checked_and_timed(tmp_path):
    log = tmp_path / "commands"
    program = wrapped_program(tmp_path, f"print(sys.argv[1], file=open({str(log)!r}, 'a'))")
    # Scalar code, with no probing for vector instructions, compiles in half the time.
    scalar = {"ATEN_CPU_CAPABILITY": "default", "TORCHINDUCTOR_VEC_ISA_OK": "1"}
    run = bench(tmp_path, "--filter", TINY, "--program", program, **scalar)
    assert run.code == 0, run.out + run.err
    assert "warm_ratio" in run.cases[0]["peers"]["compiled"]["timings"][0]
    assert log.read_text().split().count("check") == 2


@needs_torch
def test_a_compiler_that_does_not_compile_gives_no_time(tmp_path):
    run = bench(tmp_path, "--filter", TINY, TORCHDYNAMO_DISABLE="1")
    peers = run.cases[0]["peers"]
    assert run.code == 1 and peers["eager"]["timings"] and not peers["compiled"]["timings"]
    assert "compilation failed" in rows_of(run, "compiled")[0]


@needs_torch
def test_a_wrong_answer_gets_no_ratio(tmp_path):
    zero_last_weight = (
        "if sys.argv[1] == 'check': path = pathlib.Path(sys.argv[2]); "
        "path.write_bytes(path.read_bytes()[:-4] + bytes(4))"
    )
    program = wrapped_program(tmp_path, zero_last_weight)
    run = bench(tmp_path, "--filter", TINY, "--no-compile", "--program", program)
    assert run.code == 1 and run.cases[0]["peers"]["eager"]["timings"] == []
    (row,) = rows_of(run, "eager")
    assert "wrong answer" in row and "weight" in row


@needs_torch
def test_different_outputs_get_no_ratio(tmp_path):
    edit = "del report['cases'][0]['outputs']['z_loss']"
    program = program_that_edits_its_timing_report(tmp_path, edit)
    run = bench(tmp_path, "--filter", GATE, "--no-compile", "--program", program)
    assert run.code == 1 and "only one side writes z_loss" in rows_of(run, "eager")[0]


@needs_torch
def test_a_time_from_another_device_is_refused(tmp_path):
    edit = "report['implementation']['simulated'] = False; report['environment']['gpu'] = {}"
    program = program_that_edits_its_timing_report(tmp_path, edit)
    run = bench(tmp_path, "--filter", TINY, "--no-compile", "--program", program)
    assert run.code == 2 and "different devices" in run.err and not rows_of(run, "ours")


@needs_torch
def test_a_bundled_copy_finds_its_program_and_names_cases_without_a_form(tmp_path):
    shutil.copytree(SCRIPTS / "peer_bench", tmp_path / "peer_bench")
    script = shutil.copy(SCRIPT, tmp_path)
    (tmp_path / "moe-conform").symlink_to(PROGRAM)
    small = names("--bench", "--bench-size", "small")
    exchange = next(name for name in small if "op=global_scatter" in name)
    sliced = next(name for name in small if name.endswith("serialization=4"))
    run = bench(tmp_path, "--filter", exchange, "--filter", sliced, script=script)
    assert run.code == 0, run.err
    assert "no PyTorch form for several ranks" in run.out
    assert "no PyTorch form for serialization=4" in run.out
    assert "0 compared, 0 with a failure, 2 not compared" in run.out


@needs_torch
@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--device", "cuda"], 3, "needs a GPU"),
        (["--device", "cuda", "--impl", "cuda-sim"], 2, "does not run on --device cuda"),
        (["--filter", "nothing"], 2, "matches no case"),
    ],
)
def test_refusals(tmp_path, arguments, code, message):
    run = bench(tmp_path, *arguments)
    assert (run.code, run.out) == (code, "") and message in run.err


def test_without_pytorch_it_says_so():
    run = call("-S", SCRIPT, program=sys.executable, env=environment(PYTHONPATH=""))
    assert run.code == 3 and "needs PyTorch" in run.err and "Traceback" not in run.err


def test_each_default_filter_of_a_gpu_names_one_case(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    from peer_bench.selection import default_filters

    for glob in default_filters(on_gpu=True):
        assert len(names("--bench", "--bench-size", "large", "--filter", glob)) == 1, glob


def test_the_target_needs_both_caches_and_counts_a_failure_as_a_miss(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    from peer_bench.report import summary
    from peer_bench.results import CaseResult, Results, Side, Timing

    def case(operation, eager):
        ours = Side([Timing("graph", 2, 4)])
        return CaseResult("name", operation, ours=ours, peers={"eager": eager})

    plain = Timing("plain", 40, 40)
    cases = [
        case("topk_select", Side([Timing("graph", 6, 12), plain])),
        case("capacity_gate", Side([Timing("blocked", 8, 10), plain])),
        case("capacity_gate", Side(problem="wrong answer")),
        case("combine", Side([Timing("graph", 1, 1), plain])),
    ]
    text = summary(Results(True, "a GPU", "2.10", "cuda", len(cases), cases))
    assert "launch overhead: met in 1 of 3 cases, least ratio 2.50x" in text
    assert "with it: met in 2 of 3 cases, least ratio 10.00x" in text

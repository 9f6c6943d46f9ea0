"""Programs written against a release, and files stored with it, work with this build."""

import gzip
import json
import lzma
import re
import sys

import moe_conform
import pytest
from support import ROOT, TINY, call, judge, names, play

RELEASE = ROOT / "tests/releases/4174cc9"
NAMES = json.loads((RELEASE / "names.json").read_text())
FASTDEPLOY = "topk/fastdeploy/tokens=1500,experts=128,k=8,sorted=true,input=uniform"


def stored(name):
    return json.loads((RELEASE / "reports" / name).read_text())


def inputs_of(cases):
    return {case["name"]: case["input_digest"] for case in cases}


def statuses_of(cases):
    return {case["name"]: case["status"] for case in cases}


def assert_holds(now, released, place=""):
    """Objects may have gained keys; nothing else may differ."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in now, f"{place}/{key} is lost"
            assert_holds(now[key], value, f"{place}/{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), place
        for index, value in enumerate(released):
            assert_holds(now[index], value, f"{place}/{index}")
    else:
        assert now == released, place


def without_derived(value):
    """Without what is worked out again from the rounded samples."""
    if isinstance(value, list):
        return [without_derived(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "rounds" in value:
        return {key: value[key] for key in ("launch", "rounds")}
    return {k: without_derived(v) for k, v in value.items() if k not in ("median", "verdicts")}


WHOLE_REPORTS = [path for path in (RELEASE / "reports").iterdir() if "shard" not in path.name]
GPU_REPORTS = list((ROOT / "results/h200-4174cc9").iterdir())


@pytest.mark.parametrize("path", sorted(WHOLE_REPORTS + GPU_REPORTS), ids=lambda path: path.name)
def test_a_report_opens_whole(tmp_path, path):
    data = path.read_bytes()
    released = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
    released["cases"].sort(key=lambda case: case["name"])
    assert_holds(judge("merge", path).report, without_derived(released))
    assert call("report", path, "--html", tmp_path / "page.html").code == 0


def test_shards_merge_and_join_those_of_this_build(tmp_path):
    first, second = (RELEASE / f"reports/shard-{i}.json" for i in (1, 2))
    released = sorted(
        stored(first.name)["cases"] + stored(second.name)["cases"], key=lambda case: case["name"]
    )
    assert_holds(judge("merge", first, second).cases, released)
    grid = ("--grid", RELEASE / "grid.json", "--level", "full")
    call("--impl", "cuda-sim", *grid, "--shard", "2/2", "--json", tmp_path / "new.json")
    assert inputs_of(judge("merge", first, tmp_path / "new.json").cases) == inputs_of(released)


@pytest.mark.parametrize(
    "path", sorted((RELEASE / "comparisons").iterdir()), ids=lambda path: path.name
)
def test_a_comparison_comes_out_the_same(path):
    released = json.loads(path.read_text())
    files = released["baseline"]["file"], released["new"]["file"]
    run = call("compare", *files, "--json", "-", cwd=RELEASE / "reports")
    assert run.code == released["regressed"]
    assert_holds(json.loads(run.out), released)


def test_every_released_name_stays_at_some_level():
    released = lzma.decompress((RELEASE / "nightly-names.txt.xz").read_bytes()).decode().split()
    assert set(released) - set(names("--level", "nightly")) == set()


def test_a_released_baseline_gates_this_build(tmp_path):
    bench = ("--grid", RELEASE / "grid.json", "--bench", "--bench-time", 0.001)
    assert call("--impl", "cuda-sim", *bench, "--json", tmp_path / "new.json").code == 0
    options = ("--same-inputs", "--gate-times", "--threshold", "1000000%", "--json", "-")
    run = call("compare", RELEASE / "reports/timed.json", tmp_path / "new.json", *options)
    assert run.code == 0, run.err
    assert json.loads(run.out)["times_gated"]


def test_a_grid_gives_the_same_cases():
    run = judge("--impl", "cuda-sim", "--grid", RELEASE / "grid.json", "--level", "full")
    assert run.code == 0
    assert inputs_of(run.cases) == inputs_of(stored("grid-run.json")["cases"])


def test_waivers_have_the_same_effect():
    released = statuses_of(stored("waived.json")["cases"])
    filters = [f"--filter={name}" for name in released]
    run = play("bias_in_weights", *filters, "--waivers", RELEASE / "waivers.json")
    assert (run.code, run.err, statuses_of(run.cases)) == (1, "", released)


def test_case_files_open_whole_and_replay():
    keys = ("name", "status", "operation", "parameters", "world_size", "input_digest")
    released = [
        {key: case[key] for key in keys}
        | {"outputs": {name: {"digest": o["digest"]} for name, o in case["outputs"].items()}}
        for case in stored("checked.json")["cases"]
    ]
    assert_holds(judge("check", RELEASE / "cases/right").cases, released)
    replayed = judge("replay", RELEASE / "cases/right", "--impl", "cuda-sim")
    assert replayed.code == 0 and inputs_of(replayed.cases) == inputs_of(released)


def test_wrong_case_files_break_rules_of_the_same_names():
    files = sorted((RELEASE / "cases/wrong").iterdir())
    run = judge("check", *files)
    assert run.code == 1
    for file, case in zip(files, run.cases, strict=True):
        assert file.stem in {failure["rule"] for failure in case.get("failures", [])}


@pytest.mark.parametrize(
    ("rule", "variant", "name"),
    [
        ("bad_plan", "float_ids", TINY),
        ("guard_zone", "writes_past_output", TINY),
        ("inputs_unchanged", "changes_input", TINY),
        ("outputs_written", "writes_nothing", TINY),
        ("returned_error", "rejects_empty_batch", "topk/tiny/tokens=0,experts=8,k=2"),
        (
            "communication",
            "idle_rank_returns_early",
            "scatter/mine/op=global_scatter,ranks=2,experts=4,hidden=2,load=idle_sender",
        ),
        (
            "split_equivalence",
            "wrong_when_unsplit",
            "batch/mine/steps=2,batch=24,classes=5,width=3,accumulation=2",
        ),
    ],
)
def test_rules_that_only_a_run_can_break_keep_their_names(rule, variant, name):
    assert rule in play(variant, "--filter", name).rules


def test_an_adapters_wrong_shape_keeps_its_rule():
    with pytest.raises(moe_conform.Nonconforming) as raised:
        moe_conform.Case(TINY).run(lambda logits, k: {"ids": [0], "weights": [1.0]}, "numpy")
    assert raised.value.rules == ("bad_outputs",)


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """The quick level on the release's C example, which is built with the release's header."""
    library = tmp_path_factory.mktemp("released") / "libhost_topk.so"
    source = RELEASE / "plugin"
    options = ("-shared", "-fPIC", "-I", source, "-o", library)
    built = call(*options, source / "host_topk.c", "-lm", program="cc")
    assert built.code == 0, built.err
    return judge("--impl", library)


def test_the_released_plug_in_passes_what_it_accepts(quick):
    assert quick.code == 0
    assert statuses_of(quick.cases)[FASTDEPLOY] == "pass"


def test_every_released_case_is_still_quick_and_has_the_same_inputs(quick):
    lines = gzip.decompress((RELEASE / "quick-cases.txt.gz").read_bytes()).decode().splitlines()
    assert len(lines) == 2493
    now = {case["name"]: case.get("input_digest", "no inputs") for case in quick.cases}
    moved = [
        f"{name}: was {digest}, now {now.get(name, 'not in the quick level')}"
        for name, digest in map(str.split, lines)
        if now.get(name) != digest
    ]
    assert not moved, "\n".join([f"{len(moved)} cases have moved:", *moved[:20]])


def test_the_released_adapter_passes_and_declines():
    combine = "scatter/mine/op=combine,tokens=5,experts=4,k=2,hidden=3"
    expected = {
        TINY + ",renormalize=true,bias=small": "pass",
        TINY + ",layout=transposed": "pass",
        TINY + ",scoring=sigmoid": "unsupported",
        combine: "pass",
        combine + ",dtype=bf16": "unsupported",
    }
    adapter = ("--impl", RELEASE / "python/adapter.py", "--python", sys.executable)
    run = judge(*adapter, "--jobs", 1, *(f"--filter={name}" for name in expected))
    assert (run.code, statuses_of(run.cases)) == (0, expected)
    assert run.report["implementation"]["name"] == "released adapter"


def test_the_released_python_program_prints_the_same():
    run = call(RELEASE / "python/program.py", program=sys.executable)
    assert (run.out, run.err) == ((RELEASE / "python/program.txt").read_text(), "")
    assert set(NAMES["python"]) <= set(moe_conform.__all__)


@pytest.mark.parametrize("command", NAMES["flags"])
def test_a_command_keeps_its_flags(command):
    listed = re.findall(r"^ +(?:-\w, ?)?(--[\w-]+)", call(*command.split(), "--help").out, re.M)
    assert set(NAMES["flags"][command]) <= set(listed)

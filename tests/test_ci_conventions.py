"""--junit, --waivers, --repeat and merge."""

import gzip
from xml.etree import ElementTree

import pytest
from reports import HOSTILE, edited, on_gpu, save, waive
from support import ROOT, TINY, VARIANTS, call, environment, judge, play, read_report, without_times

BIASED = TINY + ",bias=small"
PASSING = "topk/tiny/tokens=4,experts=8,k=1"  # faults of the plug-in need k = 2
BOTH = ("--filter", TINY, "--filter", BIASED)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_waived_failure_is_expected(tmp_path, encoding):
    run = play(
        "bias_in_weights", *BOTH, *waive(tmp_path, {"pattern": "*bias=*"}, encoding=encoding)
    )
    assert (run.code, run.statuses) == (0, ["pass", "expected_fail"])
    assert (run.cases[1]["waiver"], run.cases[1]["waived_status"]) == ("known", "fail")
    assert run.rules == {"weights"}


@pytest.mark.parametrize(
    ("variant", "waiver", "status", "code"),
    [
        ("plain", {}, "unexpected_pass", 1),
        ("plain", {"strict": False}, "pass", 0),
        ("crashes", {}, "expected_fail", 0),
        ("crashes", {"statuses": ["fail", "timeout"]}, "crash", 1),
        ("crashes", {"statuses": ["fail", "crash"]}, "expected_fail", 0),
        ("bias_in_weights", {"statuses": "fail"}, "expected_fail", 0),
        ("plain", {"statuses": ["crash"]}, "unexpected_pass", 1),
        ("bias_in_weights", {"device": "vari*"}, "expected_fail", 0),
        ("bias_in_weights", {"device": "*H100*"}, "fail", 1),
        ("bias_in_weights", {"pattern": "scatter/past_2_31/*"}, "fail", 1),
    ],
)
def test_what_a_waiver_does(tmp_path, variant, waiver, status, code):
    waivers = waive(tmp_path, {"pattern": "topk/*k=2*"} | waiver)
    run = play(variant, "--filter", BIASED, "--filter", PASSING, *waivers)
    assert (run.code, run.statuses) == (code, [status, "pass"])


def test_a_waiver_of_other_statuses_leaves_the_case_to_the_next(tmp_path):
    waivers = [{"pattern": TINY, "statuses": [s], "reason": s} for s in ("fail", "crash")]
    [case] = play("crashes", "--filter", TINY, *waive(tmp_path, *waivers)).cases
    assert (case["waiver"], case["waiver_statuses"]) == ("crash", ["crash"])


def test_a_waiver_for_another_device_is_named_once(tmp_path):
    waivers = [{"pattern": "*", "strict": False, "device": d} for d in ("variants", "varaints")]
    run = play("plain", *BOTH, *waive(tmp_path, *waivers))
    assert run.code == 0
    [warning] = run.err.splitlines()
    assert warning.endswith("waiver 2: not used: its device 'varaints' does not match variants")


@pytest.mark.parametrize(("version", "code"), [("1", 0), (1.0, 0), (2, 2), ("2", 2)])
def test_the_version_of_waivers_may_be_text(tmp_path, version, code):
    path = save(tmp_path / "waivers.json", {"version": version, "waivers": []})
    assert call("--impl", "cuda-sim", "--filter", TINY, "--waivers", path).code == code


def test_the_size_limit_holds_for_inflated_text(tmp_path):
    path = tmp_path / "waivers.json.gz"
    path.write_bytes(gzip.compress(b"[]" + b" " * (16 << 20)))
    run = call("--filter", TINY, "--waivers", path)
    assert run.code == 2 and "larger than the limit of 16 MiB" in run.err


@pytest.mark.parametrize(
    ("waiver", "message"),
    [
        (
            {"pattern": "topk/fastdeplyo/*"},
            "waiver 1: the pattern 'topk/fastdeplyo/*' matches no case",
        ),
        ({"pattern": "topk/*", "reason": " "}, "waiver 1: 'reason' is empty"),
        ({}, "waiver 1: 'pattern' is missing"),
        ({"pattern": "topk/*", "strict": "no"}, "strict"),
        ({"pattern": "topk/*", "statuses": ["pass"]}, 'crash and timeout, but not "pass"'),
        ({"pattern": "topk/*", "statuses": []}, "'statuses' is empty"),
    ],
)
def test_a_bad_waiver_stops_the_run_before_it_starts(tmp_path, waiver, message):
    run = call("--filter", TINY, *waive(tmp_path, waiver))
    assert (run.code, run.out) == (2, "")
    assert "waivers.json: " in run.err and message in run.err


def test_an_unknown_key_is_ignored_aloud(tmp_path):
    waivers = waive(tmp_path, {"pattern": TINY, "devise": "x"})
    run = play("crashes", "--filter", TINY, "--filter", PASSING, *waivers)
    assert run.code == 0 and "did you mean 'device'" in run.err


def test_waivers_apply_to_case_files(tmp_path):
    waivers = waive(tmp_path, {"pattern": "*/reject/train.*"})
    run = judge("check", *(ROOT / "tests/vectors").glob("*/train*"), *waivers)
    assert run.code == 0 and set(run.statuses) == {"pass", "expected_fail"}


def test_junit_has_every_status_and_keeps_text_as_text(tmp_path):
    report = play("bias_in_weights", *BOTH).report
    statuses = ["crash", "timeout", "unsupported", "skipped", "invalid", "expected_fail"]
    report["cases"] += [
        {**report["cases"][0], "name": HOSTILE + s, "status": s, "reason": HOSTILE, "log": HOSTILE}
        for s in statuses
    ]
    path = tmp_path / "junit.xml"
    call("merge", save(tmp_path / "a.json", report), "--json", tmp_path / "b.json", "--junit", path)
    [suite] = root = ElementTree.parse(path).getroot()
    # All that the schema of Jenkins' xUnit allows there.
    assert set(root.attrib) == {"name", "time", "tests", "failures", "errors"}
    counts = {key: int(suite.get(key)) for key in ("tests", "failures", "errors", "skipped")}
    assert counts == {"tests": 8, "failures": 1, "errors": 3, "skipped": 3}
    assert [len(suite.findall(f"*/{tag}")) for tag in ("failure", "error", "skipped")] == [1, 3, 3]
    assert "<script>alert(1)</script> ]]> a|b" in suite.find("*/error").get("message")
    failed = suite.find("testcase[failure]")
    assert (failed.get("classname"), failed.get("name")) == ("topk.tiny", BIASED)
    assert "rerun: " in failed[0].text


def test_repeat_shows_a_flaky_case(tmp_path):
    env = environment("flaky", MOE_TEST_COUNTER=str(tmp_path / "calls"))
    run = judge("--impl", VARIANTS, "--filter", TINY, "--repeat", 3, env=env)
    assert (run.code, run.report["runs"]) == (1, 3)
    assert run.cases[0]["flaky"] == ["pass", "fail", "pass"] and run.rules
    assert f"flaky {TINY}: 2 pass, 1 fail" in run.out


def test_repeat_shows_outputs_that_change_and_passes_them():
    sums = ("--filter", "scatter/sums/*", "--repeat", 3)
    run = play("shuffled", *sums)
    assert run.code == 0 and "varies scatter/sums/" in run.out
    assert any(case["outputs"]["y"].get("varies") for case in run.cases)
    assert "0 flaky, 0 with outputs that vary" in call("--impl", "cuda-sim", *sums).out


@pytest.fixture(scope="module")
def shards():
    return [
        play("bias_in_weights", "--suite", "topk", "--shard", f"{i}/3").report for i in (1, 2, 3)
    ]


def merge(folder, reports, *arguments):
    paths = [save(folder / f"{i}.json", report) for i, report in enumerate(reports)]
    return call("merge", *paths, "--json", folder / "merged.json", *arguments)


def test_merged_shards_are_the_whole_run(tmp_path, shards):
    assert merge(tmp_path, shards[::-1]).code == 0
    merged, whole = (
        read_report(tmp_path / "merged.json"),
        play("bias_in_weights", "--suite", "topk"),
    )
    assert without_times(merged["cases"]) == without_times(whole.cases)
    assert merged["complete"] and "shard" not in merged
    assert merged["summary"] == whole.report["summary"]


def with_seed(report):
    return report | {"environment": report["environment"] | {"seed": 1}}


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda s: [s[0], s[2]], "missing: 2/3"),
        (lambda s: [*s, s[1]], "overlap"),
        (lambda s: [*s[:2], s[2] | {"complete": False}], "incomplete"),
        (lambda s: [*s[:2], with_seed(s[2])], "seeds differ"),
        (lambda s: [*s[:2], on_gpu(s[2])], "device keys differ"),
        (lambda s: [on_gpu(s[0]), on_gpu(s[1]), on_gpu(s[2], count=2)], "device keys differ"),
        (lambda s: [on_gpu(s[0]), on_gpu(s[1]), on_gpu(s[2], memory_bytes=1 << 35)], "device keys"),
    ],
)
def test_merge_refuses(tmp_path, shards, choose, message):
    run = merge(tmp_path, choose(shards))
    assert run.code == 2 and message in run.err
    assert not (tmp_path / "merged.json").exists()


def test_separate_runs_merge_into_one_baseline(tmp_path):
    bench = ("--bench", "--bench-time", 0.01, "--filter", TINY)
    runs = [play("plain", *bench, "--repeat", count).report for count in (2, 1)]
    assert merge(tmp_path, runs, "--repeats").code == 0
    [case] = read_report(tmp_path / "merged.json")["cases"]
    assert {entry["run"] for entry in case["timing"]["cold"]["rounds"]} == {0, 1, 2}
    both = read_report(tmp_path / "merged.json")
    assert "same run" in merge(tmp_path, [both, runs[1]], "--repeats").err
    assert "not repeats" in merge(tmp_path, [runs[0], edited(runs[1], name="x")], "--repeats").err


def test_repeats_keep_the_worst_and_the_same_number_of_hosts(tmp_path):
    first, second = (
        play("plain", "--bench", "--bench-time", 0.01, "--filter", TINY).report for _ in range(2)
    )

    def merged(one, other):
        run = merge(tmp_path, [edited(first, **one), edited(second, **other)], "--repeats")
        return read_report(tmp_path / "merged.json")["cases"][0] if run.code == 0 else run.err

    assert merged({}, {"shares_gpu": True})["shares_gpu"]
    waived = [{"status": "expected_fail", "waived_status": s} for s in ("fail", "crash")]
    assert merged(*waived)["waived_status"] == "crash"
    assert merged({"hosts": ["a", "b"]}, {"hosts": ["c", "d"]})["hosts"] == ["a", "b"]
    assert "numbers of hosts: 2 and 1" in merged({"hosts": ["a", "b"]}, {"hosts": ["a", "a"]})

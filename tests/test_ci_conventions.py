"""--junit, --waivers, --repeat, merge, and the nightly script."""

import json
from xml.etree import ElementTree

import pytest
from reports import HOSTILE, edited, on_gpu, save
from support import ROOT, TINY, VARIANTS, call, environment, judge, play, read_report, without_times

BIASED = TINY + ",bias=small"
BOTH = ("--filter", TINY, "--filter", BIASED)


def waive(folder, *waivers, encoding="utf-8"):
    path = folder / "waivers.json"
    listed = [{"reason": "known", **waiver} for waiver in waivers]
    path.write_text(
        json.dumps({"version": 1, "waivers": listed}, indent=1), encoding, newline="\r\n"
    )
    return ("--waivers", path)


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
        ("bias_in_weights", {"device": "vari*"}, "expected_fail", 0),
        ("bias_in_weights", {"device": "*H100*"}, "fail", 1),
        ("bias_in_weights", {"pattern": "scatter/past_2_31/*"}, "fail", 1),
    ],
)
def test_what_a_waiver_does(tmp_path, variant, waiver, status, code):
    run = play(variant, "--filter", BIASED, *waive(tmp_path, {"pattern": "topk/*"} | waiver))
    assert (run.code, run.statuses) == (code, [status])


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
    ],
)
def test_a_bad_waiver_stops_the_run_before_it_starts(tmp_path, waiver, message):
    run = call("--filter", TINY, *waive(tmp_path, waiver))
    assert (run.code, run.out) == (2, "")
    assert "waivers.json: " in run.err and message in run.err


def test_an_unknown_key_is_ignored_aloud(tmp_path):
    run = play("crashes", "--filter", TINY, *waive(tmp_path, {"pattern": "*", "devise": "x"}))
    assert run.code == 0 and "did you mean 'device'" in run.err


def test_waivers_apply_to_case_files(tmp_path):
    waivers = waive(tmp_path, {"pattern": "*/train.*"})
    run = judge("check", *(ROOT / "tests/vectors/reject").glob("train.*"), *waivers)
    assert run.code == 0 and set(run.statuses) == {"expected_fail"}


def test_junit_has_every_status_and_keeps_text_as_text(tmp_path):
    report = play("bias_in_weights", *BOTH).report
    statuses = ["crash", "timeout", "unsupported", "skipped", "invalid", "expected_fail"]
    report["cases"] += [
        {**report["cases"][0], "name": HOSTILE + s, "status": s, "reason": HOSTILE, "log": HOSTILE}
        for s in statuses
    ]
    path = tmp_path / "junit.xml"
    call("merge", save(tmp_path / "a.json", report), "--json", tmp_path / "b.json", "--junit", path)
    [suite] = ElementTree.parse(path).getroot()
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


def test_the_nightly_script_from_no_baseline_to_a_regression(tmp_path):
    def night(variant, *arguments):
        options = (
            "--baseline-dir",
            "my baselines",
            "--bench-time=0.01",
            "--threshold",
            1000,
            *BOTH,
        )
        script = ROOT / "scripts/nightly.sh"
        return call(*options, *arguments, program=script, env=environment(variant), cwd=tmp_path)

    out, baseline = tmp_path / "nightly-results", tmp_path / "my baselines/variants.json"
    mine = ("--impl", VARIANTS)
    first = night("plain", *mine)
    assert first.code == 2 and "there is no baseline" in first.err and not baseline.exists()
    assert {path.name for path in out.iterdir()} == {"report.json", "junit.xml", "report.html"}
    assert night("plain", *mine, "--accept").code == 0
    accepted = baseline.read_bytes()
    assert night("plain", *mine).code == 0
    assert json.loads((out / "comparison.json").read_text())["times_gated"]
    assert night("bias_in_weights", *mine).code == 1
    assert "1 regression" in (out / "comparison.md").read_text()
    assert "regression: " in (out / "junit.xml").read_text()
    assert night("plain", *mine, *waive(tmp_path, {"pattern": TINY})).code == 1
    assert night("declines", *mine, "--accept").code == 2
    assert night("plain").code == 3  # --impl cuda never falls back
    assert list(out.iterdir()) == [] and baseline.read_bytes() == accepted

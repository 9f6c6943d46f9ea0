"""A run or a comparison is green only if it proved something."""

from xml.etree import ElementTree

import pytest
from reports import compare, edited, on_gpu, save, waive, with_cases, with_times
from support import TINY, call, play

BOTH = ("--filter", TINY, "--filter", TINY + ",bias=small")
UNGATED = "--allow-ungated-times"


@pytest.fixture(scope="module")
def plain():
    return play("plain", *BOTH).report


@pytest.fixture(scope="module")
def timed():
    return with_times(play("plain", *BOTH, "--bench", "--bench-time", 0.01).report, 5, 1)


def all_with(report, status):
    return with_cases(report, [case | {"status": status} for case in report["cases"]])


def junit_failures(path):
    return [case.get("name") for case in ElementTree.parse(path).findall(".//testcase[failure]")]


@pytest.mark.parametrize(("variant", "code"), [("crashes", 1), ("declines", 2)])
def test_a_run_in_which_nothing_passed_is_green_nowhere(tmp_path, plain, variant, code):
    junit = tmp_path / "junit.xml"
    run = play(variant, *BOTH, *waive(tmp_path, {"pattern": "*"}), "--junit", junit)
    assert run.code == code and "NOTHING PASSED" in run.out
    assert junit_failures(junit) == ["nothing passed"]
    junit.unlink()
    path = save(tmp_path / "a.json", run.report)
    merged = call("merge", path, "--json", tmp_path / "b.json", "--junit", junit)
    assert "NOTHING PASSED" in merged.out and junit_failures(junit) == ["nothing passed"]
    compared = compare(tmp_path, plain, run.report)
    assert compared.code == 1 and "nothing passed in" in compared.out


@pytest.mark.parametrize("status", ["crash", "fail", "expected_fail", "unsupported", "skipped"])
def test_a_baseline_in_which_nothing_passed_gates_nothing(tmp_path, plain, status):
    useless = all_with(plain, status)
    for baseline, new in [(useless, useless), (useless, plain), (with_cases(plain, []), plain)]:
        run = compare(tmp_path, baseline, new)
        assert run.code == 1 and "cannot be a baseline" in run.out


def waived(status, **more):
    return {"status": "expected_fail", "waived_status": status, "waiver": "known", **more}


@pytest.mark.parametrize(("lost", "code"), [(2, 0), (3, 1)])
def test_waivers_cannot_take_most_of_the_baselines_passes(tmp_path, plain, lost, code):
    cases = [plain["cases"][0] | {"name": name} for name in "abcd"]
    now = [case | waived("crash") for case in cases[:lost]] + cases[lost:]
    assert compare(tmp_path, with_cases(plain, cases), with_cases(plain, now)).code == code


@pytest.mark.parametrize(
    ("before", "now", "code"),
    [
        (waived("fail"), waived("crash"), 1),
        (waived("fail"), waived("timeout"), 1),
        ({"status": "fail"}, waived("crash"), 1),
        (waived("fail"), waived("crash", waiver_statuses=["fail", "crash"]), 0),
        (waived("crash"), waived("fail"), 0),
        (waived("fail"), waived("fail"), 0),
        ({"status": "fail"}, waived("fail"), 0),
    ],
)
def test_a_waiver_hides_a_worse_status_only_if_it_names_it(tmp_path, plain, before, now, code):
    assert compare(tmp_path, edited(plain, **before), edited(plain, **now)).code == code


@pytest.mark.parametrize(
    ("before", "now", "cause"),
    [
        ({}, {"input_digest": "0" * 16}, "its inputs differ"),
        ({}, {"input_digest": None}, "it has no input digest"),
        ({}, {"timing": None}, "it was not timed"),
        ({"transport": "local"}, {"transport": "mpi"}, "the transport was local, and is now mpi"),
        ({"hosts": ["a", "b"]}, {"hosts": ["a", "a"]}, "its hosts was 2, and is now 1"),
    ],
)
def test_a_time_that_cannot_be_gated_fails_only_on_one_device(tmp_path, timed, before, now, cause):
    old, new = edited(timed, **before), edited(timed, **now)
    run = compare(tmp_path, old, new)
    [regression] = run.report["regressions"]
    assert "1 of the baseline's 2 times" in regression["detail"] and cause in regression["detail"]
    assert compare(tmp_path, old, new, UNGATED).code == 0
    other_gpus = on_gpu(old), on_gpu(new, name="Other GPU")
    assert compare(tmp_path, *other_gpus).code == 0
    assert compare(tmp_path, *other_gpus, "--gate-times").code == 1


def test_allowing_ungated_times_still_gates_the_others(tmp_path, timed):
    slow = edited(with_times(timed, 5, 2, factor=lambda case: 1000), timing=None)
    assert compare(tmp_path, timed, slow, UNGATED).code == 1


def test_a_baseline_of_too_few_runs_needs_the_flag_too(tmp_path, timed):
    codes = [compare(tmp_path, with_times(timed, 2, 2), timed, *f).code for f in ([], [UNGATED])]
    assert codes == [1, 0]


def test_other_hosts_of_the_same_number_are_gated(tmp_path, timed):
    run = compare(tmp_path, edited(timed, hosts=["a", "b"]), edited(timed, hosts=["c", "d"]))
    assert run.code == 0 and run.report["lost_timings"] == []


def test_a_case_that_now_shares_a_gpu_has_lost_one(tmp_path, timed):
    own = edited(on_gpu(timed, count=2), world_size=2)
    shared = edited(own, shares_gpu=True)
    run = compare(tmp_path, own, shared)
    assert run.code == 1 and "had a GPU each, and now share one" in run.out
    assert compare(tmp_path, own, shared, "--allow-transport-change").code == 0
    slow = with_times(shared, 5, 2, factor=lambda case: 9 if case.get("shares_gpu") else 1)
    for new in (slow, edited(slow, shares_gpu=False)):
        assert compare(tmp_path, shared, new).code == 0


def test_a_released_report_of_more_ranks_than_gpus_had_none_to_lose(tmp_path, plain):
    released = edited(on_gpu(plain), world_size=2)
    assert compare(tmp_path, released, edited(released, shares_gpu=True)).code == 0

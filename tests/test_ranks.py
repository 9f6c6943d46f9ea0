"""The transport `local` as a checker, and ranks that die or stall."""

import numpy as np
import pytest
from support import VARIANTS, call, environment, judge, play, write_case

PAIR = "scatter/mine/op=global_scatter,ranks=2,experts=4,hidden=2"
ALONE = "scatter/mine/op=global_scatter,experts=4,hidden=2"


@pytest.mark.parametrize(
    ("variant", "load", "words"),
    [
        ("idle_rank_returns_early", "idle_sender", "rank 1 waits to all-reduce"),
        ("ungrouped", "positive", "a deadlock: rank 0 waits to send"),
        ("sends_half", "positive", "which expects"),
        ("skips_empty_sends", "idle_sender", "rank 0"),
        ("in_place", "positive", "overlaps another buffer"),
        ("waits_inside_group", "positive", "inside a group"),
        ("leaves_group_open", "positive", "returned inside a group"),
    ],
)
def test_broken_communication_is_reported_without_waiting(variant, load, words):
    run = play(variant, "--filter", f"{PAIR},load={load}", "--timeout", 100000)
    assert run.statuses == ["fail"]
    assert "communication" in run.rules
    assert words in run.out


@pytest.mark.parametrize(
    ("variant", "status", "reason"),
    [
        ("rank_dies", "crash", "rank 1 was killed by signal 9"),
        ("rank_stalls", "timeout", "rank 1 did not finish in 2 s"),
        ("rank_declines", "unsupported", "rank 1: not today"),
    ],
)
def test_the_case_names_the_rank_and_the_run_goes_on(variant, status, reason):
    run = play(variant, "--filter", PAIR, "--filter", ALONE, "--jobs", 1, "--timeout", 2)
    assert run.statuses == [status, "pass"]
    assert run.cases[0]["reason"].startswith(reason)
    assert [(c["transport"], c["world_size"]) for c in run.cases] == [("local", 2), ("local", 1)]


@pytest.mark.parametrize(("variant", "code"), [("one_mailbox", 1), ("two_mailboxes", 0)])
def test_delayed_ranks_expose_a_buffer_shared_by_both_phases(tmp_path, variant, code):
    env = environment(variant, MOE_TEST_MAILBOXES=str(tmp_path))
    run = judge("--impl", VARIANTS, "--filter", "*/back_to_back/*", "--jobs", 1, env=env)
    assert run.code == code
    assert ("y" in run.rules) == (code == 1)


def test_a_misplaced_row_tells_its_origin_and_the_layout():
    name = "scatter/mine/op=global_scatter,ranks=2,experts=4,hidden=2,most_rows=1"
    (failure,) = play("other_layout", "--filter", name).cases[0]["failures"]
    assert failure["message"] == (
        "in y, rank 0 row 1 should be row 0 of rank 1's expert 0; it is row 0 of rank 0's "
        "expert 1. The whole output matches the other layout, 'rank_major'"
    )


def test_a_shuffled_sum_passes_and_shows_only_in_the_digest():
    first, second = (play("shuffled", "--filter", "*/sums/*cancelling") for _ in range(2))
    assert (first.code, second.code) == (0, 0)
    assert first.cases[0]["outputs"]["y"]["digest"] != second.cases[0]["outputs"]["y"]["digest"]


def test_nccl_needs_a_gpu():
    run = call("--filter", PAIR, "--transport", "nccl")
    assert run.code == 3
    assert "needs an implementation on a GPU" in run.err


GATHER = {
    f"rank{rank}.in.{name}": value
    for rank in (0, 1)
    for name, value in {"y": [[1.0], [2.0]], "local_count": [1, 1], "global_count": [1, 1]}.items()
}
ODD = {name: [1, 1, 0] for name in GATHER if "count" in name}


@pytest.mark.parametrize("command", ["check", "replay"])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"rank1.in.local_count": [2, 1]},
            "rank0.in.global_count[1] is 1, but rank1.in.local_count[0] is 2",
        ),
        ({"rank1.in.y": [[1.0]]}, "'rank1.in.global_count' sums to 2, but 'rank1.in.y' has 1 rows"),
        (ODD, "3 experts do not divide among 2 ranks"),
        ({name: None for name in GATHER if "rank1" in name}, "rank 1 of 2 is missing"),
        ({"rank0.in.local_count": [-1, 3]}, "rank0.in.local_count[0] is -1"),
        ({"rank1.in.y": np.ones((2, 1))}, "has the dtype f64, but rank 0's has f32"),
    ],
)
def test_inconsistent_ranks_are_named(tmp_path, command, changes, words):
    path = write_case(tmp_path / "bad", "global_gather", {"ranks": 2}, {**GATHER, **changes})
    run = call(command, path)
    assert run.code == 2
    assert words in run.err

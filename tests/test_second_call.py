"""A call must not depend on what the last one left in its buffers, workspace or process."""

from pathlib import Path

import pytest
from axes import PLAYED_OPERATIONS, operation_of
from support import COMMAND, TINY, TORCH_PYTHON, VECTORS, judge, names, needs_torch, play

ROUTER = """
import numpy as np
ARRAYS = "numpy"
def route(logits, k):
    scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    ids = np.argsort(-scores, axis=1)[:, :k]
    return {"ids": ids, "weights": np.take_along_axis(scores, ids, 1)}
"""


def test_every_family_gets_a_second_call_on_one_rank_and_on_several():
    one_of_each = {}
    for name in names():
        if "/empty/" not in name and "=0" not in name and operation_of(name) in PLAYED_OPERATIONS:
            kind = (*name.split("/")[:2], operation_of(name), "ranks=" in name)
            one_of_each.setdefault(kind, name)
    run = play("skips_second_call", *(f"--filter={name}" for name in one_of_each.values()))
    missed = [case["name"] for case in run.cases if case["status"] != "fail"]
    assert missed == []
    assert run.rules == {"second_call"}
    assert {case["operation"] for case in run.cases} == PLAYED_OPERATIONS


def test_a_crash_in_the_second_call_says_so():
    run = play("crashes_in_second_call", "--filter", TINY)
    assert (run.statuses, run.rules) == (["crash"], {"second_call"})
    assert run.cases[0]["reason"].startswith("in the second call: ")


def test_a_file_is_run_twice_on_its_own_inputs():
    run = play("skips_second_call", "replay", VECTORS / "accept/topk_mixtral.safetensors")
    assert run.rules == {"second_call"}


def test_a_second_call_failure_shrinks(tmp_path):
    case = "topk/x/tokens=64,experts=16,k=2"
    run = play("skips_second_call", "--filter", case, "--shrink", "--shrink-dir", tmp_path)
    assert "tokens 64 to 1" in run.cases[0]["shrunk"]["text"]


def run_adapter(folder, body, *arguments):
    (folder / "mine.py").write_text(ROUTER + body)
    return judge("--impl", folder / "mine.py", "--filter", TINY, *arguments, program=COMMAND)


def test_an_adapter_that_caches_by_shape_is_caught(tmp_path):
    body = """
cache = {}
def topk_select(logits, k):
    return cache.setdefault(logits.shape, route(logits, k))
"""
    assert run_adapter(tmp_path, body).rules == {"second_call"}


def test_a_fault_of_the_second_inputs_is_not_blamed_on_state(tmp_path):
    body = f"""
import moe_conform
FIRST = moe_conform.Case({TINY!r}).inputs("numpy")["logits"]
def topk_select(logits, k):
    outputs = route(logits, k)
    outputs["weights"] *= 1 if np.isin(logits, FIRST).all() else 2
    return outputs
"""
    run = run_adapter(tmp_path, body, "--shrink", "--shrink-dir", tmp_path)
    assert run.rules == {"weights"}
    assert run.cases[0]["failures"][0]["message"].startswith("on the second set of inputs: ")
    assert Path(run.cases[0]["shrunk"]["file"]).exists()


def test_a_declined_second_call_passes_and_says_so(tmp_path):
    body = """
import moe_conform
calls = []
def topk_select(logits, k):
    calls.append(k)
    if len(calls) > 1:
        raise moe_conform.Unsupported("not these values")
    return route(logits, k)
"""
    run = run_adapter(tmp_path, body)
    assert (run.code, run.statuses) == (0, ["pass"])
    assert run.cases[0]["reason"].endswith("the second was declined: not these values")
    assert run.cases[0]["reason"] in run.out


@needs_torch
@pytest.mark.parametrize(("reset", "rules"), [("seen.zero_()", set()), ("", {"second_call"})])
def test_an_adapters_ranks_get_a_second_call(tmp_path, reset, rules):
    (tmp_path / "mine.py").write_text(f"""
import torch
seen = torch.zeros(40, dtype=torch.int32)
def loss_scaler(gradients, ranks):
    {reset}
    seen.add_((~gradients.isfinite()).any(1))
    torch.distributed.all_reduce(seen, torch.distributed.ReduceOp.MAX)
    return {{"skipped": seen > 0, "scale": torch.ones(41)}}
""")
    case = "loss/x/op=loss_scaler,steps=40,size=8,ranks=2"
    run = judge("--impl", tmp_path / "mine.py", "--python", TORCH_PYTHON, "--filter", case)
    assert run.rules == rules
    assert run.statuses == ["fail" if rules else "pass"]

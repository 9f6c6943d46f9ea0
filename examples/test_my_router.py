"""A whole suite on one function: pytest examples/test_my_router.py"""

import moe_conform
import pytest


def my_router(logits, k, renormalize):
    weights, ids = logits.float().softmax(-1).topk(k)
    if renormalize:
        weights = weights / weights.sum(-1, keepdim=True)
    return {"ids": ids, "weights": weights}


@pytest.mark.parametrize("case", moe_conform.cases(suite="topk"))
def test_my_router(case):
    case.run(my_router)

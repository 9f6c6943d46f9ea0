"""An adapter for the release: named parameters, `**keywords`, and declining by an exception."""

from typing import Any

import moe_conform
import numpy as np

NAME = "released adapter"
ARRAYS = "numpy"
DEVICE = "cpu"


def topk_select(logits: Any, k: int, renormalize: bool, bias: Any = None) -> dict[str, Any]:
    z = logits.astype(np.float64)
    scores = np.exp(z - z.max(1, keepdims=True))
    scores /= scores.sum(1, keepdims=True)
    ids = np.argsort(-(scores if bias is None else scores + bias), axis=1)[:, :k]
    weights = np.take_along_axis(scores, ids, 1)
    if renormalize:
        weights /= weights.sum(1, keepdims=True)
    return {"ids": ids, "weights": weights.astype(np.float32)}


def combine(rows: Any, row_of_route: Any, weights: Any, **keywords: Any) -> dict[str, Any]:
    if rows.dtype != np.float32:
        raise moe_conform.Unsupported("only f32 rows")
    y = np.zeros((len(weights), rows.shape[1]))
    for token, slot in zip(*np.nonzero(row_of_route >= 0), strict=True):
        y[token] += np.float64(weights[token, slot]) * rows[row_of_route[token, slot]]
    return {"y": y.astype(np.float32)}

"""An adapter that misbehaves as MOE_TEST_VARIANT says, where k is 2."""

import ctypes
import os
import time

import moe_conform
import numpy as np

NAME = "numpy variants"
ARRAYS = "numpy"
VARIANT = os.environ["MOE_TEST_VARIANT"]
remembered = {}


def route(logits, k):
    scores = np.exp(logits - logits.max(1, keepdims=True))
    scores /= scores.sum(1, keepdims=True)
    ids = np.argsort(-scores, axis=1)[:, :k]
    return {"ids": ids, "weights": np.take_along_axis(scores, ids, 1)}


def misbehave(logits, outputs):
    match VARIANT:
        case "plain":
            pass
        case "raises":
            raise ValueError("bad \udcff news")
        case "declines":
            raise moe_conform.Unsupported("not today")
        case "runs_out_of_memory":
            raise MemoryError
        case "crashes":
            ctypes.string_at(0)
        case "hangs":
            time.sleep(1000)
        case "changes_input":
            logits += 1
        case "misnames":
            outputs["weight"] = outputs.pop("weights")
        case "returns_a_tuple":
            return tuple(outputs.values())
        case "doubles":
            outputs["weights"] *= 2
        case "remembers":
            return remembered.setdefault(id(logits), outputs)
        case _:
            raise LookupError(f"no variant is named '{VARIANT}'")
    return outputs


def topk_select(logits, k):
    with open(os.environ.get("PIDS", os.devnull), "a") as pids:
        print(os.getpid(), file=pids)
    outputs = route(logits, k)
    return misbehave(logits, outputs) if k == 2 else outputs

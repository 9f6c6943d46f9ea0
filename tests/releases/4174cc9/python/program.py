"""Uses each part of the release's Python API, and prints what it sees."""

import unittest
from pathlib import Path

import moe_conform
from adapter import topk_select

print((moe_conform.PREFIX / "include/moe_conform/plugin.h").exists())
grid = Path(__file__).parent.parent / "grid.json"
for case in moe_conform.cases(
    suite="scatter", operation="permute", level="full", filter="*bf16*", grid=grid, shard="1/1", seed=1
):
    print(case.name, case.seed)

case = moe_conform.Case("topk/tiny/tokens=4,experts=8,k=2,renormalize=true", seed=3)
print(case.name, case.operation, case.axes["tokens"], case.attributes["k"])
print(sorted(case.run(topk_select, arrays="numpy", device="cpu")))
inputs = case.inputs(arrays="numpy", device="cpu", rank=0)
print(inputs["logits"].tobytes().hex())
outputs = topk_select(**inputs, k=2, renormalize=True)
print(sorted(case.check(outputs)))
print(sorted(moe_conform.check("topk_select", inputs, outputs, k=2, renormalize=True)))
print(sorted(moe_conform.check("topk_select", [inputs], [outputs], k=2, renormalize=True)))

try:
    moe_conform.check("topk_select", inputs, outputs, k=2)
except moe_conform.Nonconforming as error:
    print(isinstance(error, AssertionError), error.rules)
try:
    moe_conform.check("topk_select", inputs, outputs, k=9)
except moe_conform.InputError as error:
    print(isinstance(error, ValueError))
try:
    moe_conform.Case(case.name + ",scoring=sigmoid").run(topk_select, "numpy")
except moe_conform.Unsupported as error:
    print(isinstance(error, unittest.SkipTest))
print(issubclass(moe_conform.MachineError, RuntimeError))

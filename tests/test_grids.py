import json

import pytest
from support import call, judge, names

AXES = {"tokens": [3, 5], "experts": 8, "k": [1, 2]}
NAMES = [f"topk/mine/tokens={t},experts=8,k={k}" for t in (3, 5) for k in (1, 2)]


def grid(**family):
    return json.dumps(
        {"suite": "topk", "families": [{"name": "mine", "axes": AXES, **family}]}, indent=1
    )


def saved(tmp_path, text):
    path = tmp_path / "grid.json"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_a_users_grid_runs(tmp_path):
    run = judge("--grid", saved(tmp_path, grid()))
    assert [case["name"] for case in run.cases] == NAMES
    assert run.code == 0


@pytest.mark.parametrize(
    "text",
    [
        grid().encode("utf-8-sig"),
        grid().encode("utf-16"),
        grid().replace("\n", "\r\n"),
        "// mine\n" + grid().replace('"axes"', '/* größe */ "axes"'),
        grid(axes=dict(reversed(AXES.items()))),
        grid(axes={**AXES, "experts": 8.0, "fused": True}),
    ],
)
def test_a_grid_reads_alike_however_it_was_saved(tmp_path, text):
    assert names("--grid", saved(tmp_path, text)) == NAMES


def test_axes_can_go_together_and_illegal_cases_can_be_skipped(tmp_path):
    shapes = [{"experts": 2}, {"experts": 4, "groups": 2}]
    text = grid(axes={"tokens": 1, "k": [2, 3]}, skip_illegal=True, **{"with": shapes})
    assert names("--grid", saved(tmp_path, text)) == [
        "topk/mine/tokens=1,experts=2,k=2",
        "topk/mine/tokens=1,experts=4,k=2,groups=2",
        "topk/mine/tokens=1,experts=4,k=3,groups=2",
    ]


def test_a_family_takes_models_by_name(tmp_path):
    text = grid(axes={"tokens": 1, "bias": "none"}, models=["olmoe", "kimi_k2"])
    assert names("--grid", saved(tmp_path, text)) == [
        "topk/mine/tokens=1,experts=64,k=8",
        "topk/mine/tokens=1,experts=384,k=8,scoring=sigmoid,renormalize=true,scale=2.827",
    ]


BAD_GRIDS = [
    (grid(models=["kimi-k2"]), "did you mean 'kimi_k2'?"),
    (grid(models="olmoe"), "or a list of names"),
    (grid(axes={**AXES, "renormalise": True}), "did you mean 'renormalize'?"),
    (grid(axes={**AXES, "scoring": "sigmod"}, level="nightly"), "did you mean 'sigmoid'?"),
    (grid(axis={}), "did you mean 'axes'?"),
    (grid(level="ful"), "did you mean 'full'?"),
    (grid(name="../up"), "letters, digits"),
    (grid(axes={**AXES, "k": 1.5}), "'k' must be a whole number"),
    (grid(axes={**AXES, "k": "two"}), "'k' must be a whole number"),
    (grid(axes={**AXES, "k": []}), "not empty"),
    (grid(axes={**AXES, "k": [1, 9]}), "k = 9 is more than the 8 experts"),
    (grid(axes={**AXES, "k": [1, 9]}, cover="pairs"), 'no legal case has {"k":9}'),
    (grid(axes={"tokens": 1, "k": 1}), "'experts' is required"),
    (grid(**{"with": [{"k": 1}]}), "'k' is set in two places"),
    (grid(axes={axis: list(range(1, 900)) for axis in AXES}), "the limit is 200000"),
    (grid().replace("topk", "top_k"), "did you mean 'topk'?"),
    (grid().replace('"suite"', '"version": 2, "suite"'), "version is 2"),
    (grid().replace('"suite"', '"suite": "gates", "suite"'), "appears twice"),
    (grid()[:-9], "not valid JSON"),
    ("", "empty"),
    ("[]", "must be a JSON object"),
    ("[" * 100_000, "deeper than the limit of 32"),
    (" " * (5 << 20), "limit of 4 MiB"),
]


@pytest.mark.parametrize(("text", "words"), BAD_GRIDS, ids=[words for _, words in BAD_GRIDS])
def test_a_bad_grid_names_the_file_and_the_cause(tmp_path, text, words):
    path = saved(tmp_path, text)
    run = call("--grid", path)
    assert (run.code, run.out) == (2, "")
    assert f"{path}: " in run.err
    assert words in run.err


def test_a_report_does_not_overwrite_the_grid(tmp_path):
    path = saved(tmp_path, grid())
    assert call("--grid", path, "--json", path).code == 2
    assert path.read_text() == grid()

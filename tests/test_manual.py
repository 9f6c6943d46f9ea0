"""The manual's Python runs as printed, and its links lead somewhere."""

import re

import pytest
from support import ROOT, TORCH_PYTHON, call, judge, needs_torch

PAGES = [ROOT / "README.md", ROOT / "results/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def save_block(page, index, path):
    path.write_text(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)[index])
    return path


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@needs_torch
def test_the_check_example_passes(tmp_path):
    run = call(save_block("docs/python.md", 0, tmp_path / "example.py"), program=TORCH_PYTHON)
    assert (run.code, run.err) == (0, "")


@needs_torch
def test_the_pytest_example_passes_what_it_does_not_skip(tmp_path):
    example = save_block("docs/python.md", 1, tmp_path / "test_example.py")
    run = call("-m", "pytest", "-q", "--tb=no", example, program=TORCH_PYTHON, cwd=tmp_path)
    assert run.code == 0, run.out
    assert " passed, " in run.out and " skipped" in run.out


@needs_torch
@pytest.mark.parametrize(
    ("page", "index", "suite", "ranks"),
    [
        ("README.md", 0, "topk", 1),
        ("docs/adapters.md", 0, "topk", 1),
        ("docs/adapters.md", 1, "loss", 2),
    ],
)
def test_an_adapter_example_passes(tmp_path, page, index, suite, ranks):
    adapter = save_block(page, index, tmp_path / "mine.py")
    run = judge("--impl", adapter, "--python", TORCH_PYTHON, "--suite", suite, "--jobs", 1)
    assert set(run.statuses) == {"pass", "unsupported"}
    assert max(case["world_size"] for case in run.cases if case["status"] == "pass") >= ranks

"""A user's pytest run in which every case is declined."""

import sys

import pytest
from support import TINY, call

OPTION = "--moe-fail-if-all-declined"
HEAD = f"""
import unittest, moe_conform, pytest
CASE = moe_conform.Case({TINY!r})
with_case = pytest.mark.parametrize("case", [CASE])
def test_unrelated(): pass
"""
DECLINES = "@with_case\ndef test_it(case): case.run(lambda logits, bias, k: None, 'numpy')\n"
PASSES = """
def test_check():
    outputs = {"ids": [[0]], "weights": [[1.0]]}
    moe_conform.check("topk_select", {"logits": [[0.0]]}, outputs, k=1)
"""


def run_pytest(folder, text, *arguments):
    (folder / "test_mine.py").write_text(text)
    return call("-m", "pytest", "-q", *arguments, program=sys.executable, cwd=folder)


def test_it_is_said_and_fails_only_if_asked(tmp_path):
    for arguments, code in [([], 0), ([OPTION], 1)]:
        run = run_pytest(tmp_path, HEAD + DECLINES, *arguments)
        assert run.code == code and "NOTHING WAS TESTED" in run.out and OPTION in run.out


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("@with_case\ndef test_it(case): pytest.skip('no GPU')", 1),
        ("def test_it(): raise moe_conform.Unsupported('not yet')", 1),
        (
            "class TestIt(unittest.TestCase):\n"
            "    def test_it(self): CASE.run(lambda logits, bias, k: None, 'numpy')",
            1,
        ),
        (DECLINES + PASSES, 0),
        ("def test_it(): pytest.skip('nothing to do with a case')", 0),
    ],
    ids=["skipped", "raised", "unittest", "one passes", "no case"],
)
def test_what_counts_as_all_declined(tmp_path, text, code):
    run = run_pytest(tmp_path, HEAD + text, OPTION)
    assert (run.code, "NOTHING WAS TESTED" in run.out) == (code, code == 1), run.out


def test_other_projects_do_not_import_the_package(tmp_path):
    text = "import sys\ndef test_it(): assert 'moe_conform' not in sys.modules"
    assert run_pytest(tmp_path, text, OPTION).code == 0

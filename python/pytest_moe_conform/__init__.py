"""The pytest plug-in. pytest counts skips as success, so this tells when every case was declined.

pytest loads it for every project in the environment, so it never imports moe_conform itself.
"""

from __future__ import annotations  # older pytests lack some of the types

import sys
from collections.abc import Generator
from typing import Any

import pytest

OPTION = "--moe-fail-if-all-declined"


def _outcome(item: pytest.Item, report: pytest.TestReport, error: object) -> str | None:
    """Whether this step of a test judged a case, declined one, or had to do with none."""
    tally = sys.modules.get("moe_conform._tally")
    if tally is None:
        return None
    package = sys.modules["moe_conform"]
    counts = tally.counts.copy()
    tally.counts.clear()
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    has_case = any(isinstance(value, package.Case) for value in parameters)
    if counts["judged"]:
        return "judged"
    if (
        counts["declined"]
        or isinstance(error, package.Unsupported)
        or (has_case and report.skipped)
    ):
        return "declined"
    # A test may take a case's inputs, and have assertions of its own.
    return "judged" if has_case and report.when == "call" else None


class _Watcher:
    def __init__(self, fails: bool) -> None:
        self._fails = fails
        self._outcomes: set[str | None] = set()

    def _all_declined(self) -> bool:
        return "declined" in self._outcomes and "judged" not in self._outcomes

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        error = call.excinfo.value if call.excinfo else None  # before pytest makes a skip of it
        report = (yield).get_result()
        # On the report, since that is all that pytest-xdist's workers send back.
        report.moe_conform_outcome = _outcome(item, report, error)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._outcomes.add(getattr(report, "moe_conform_outcome", None))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._fails and self._all_declined() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._all_declined():
            return
        terminalreporter.section("moe-conform: NOTHING WAS TESTED", red=True, bold=True)
        terminalreporter.line(
            "Every case was declined; -rs shows why. "
            f"{OPTION} {'makes' if self._fails else 'would make'} this run fail."
        )


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("moe-conform").addoption(
        OPTION, action="store_true", help="fail if every case of moe_conform was declined"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Watcher(config.getoption(OPTION)))

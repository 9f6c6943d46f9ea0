"""Standard output as a file, outputs that cannot be written, and Google Benchmark's JSON."""

import json
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from support import PROGRAM, ROOT, TINY, call, environment, read_report

RUN = ("--impl", "cuda-sim", "--filter", TINY)
BENCH = (*RUN, "--bench", "--bench-time", 0.01)
REPORT = ROOT / "tests/releases/4174cc9/reports/plain.json"


@pytest.mark.parametrize(
    ("arguments", "is_whole"),
    [
        ((*RUN, "--json"), lambda text: json.loads(text)["complete"]),
        ((*RUN, "--junit"), lambda text: ElementTree.fromstring(text).get("tests") == "1"),
        ((*BENCH, "--benchmark-out"), lambda text: json.loads(text)["benchmarks"]),
        (("merge", REPORT, "--json"), lambda text: json.loads(text)["complete"]),
        (("compare", REPORT, REPORT, "--json"), lambda text: json.loads(text)["common_cases"]),
        (("compare", REPORT, REPORT, "--junit"), lambda text: len(ElementTree.fromstring(text))),
        (("compare", REPORT, REPORT, "--markdown"), lambda text: text.startswith("## moe-conform")),
        (("report", REPORT, "--html"), lambda text: text.rstrip().endswith("</html>")),
    ],
)
def test_a_dash_is_standard_output_and_nothing_else_goes_there(tmp_path, arguments, is_whole):
    run = call(*arguments, "-", cwd=tmp_path)
    assert run.code == 0 and is_whole(run.out)
    assert list(tmp_path.iterdir()) == []


def test_the_console_then_goes_to_standard_error(tmp_path):
    assert f"pass  {TINY}" in call(*RUN, "--json", "-").err
    run = call(*RUN, "--json", "-", "--junit", "-")
    assert (run.code, run.out) == (2, "") and "cannot both write to standard output" in run.err
    assert call(*RUN, "--json", "./-", cwd=tmp_path).code == 0
    assert read_report(tmp_path / "-")["complete"]


@pytest.mark.parametrize("command", [RUN, ("merge", REPORT), ("compare", REPORT, REPORT)])
def test_a_full_disk_under_one_output_does_not_cost_the_other(tmp_path, command):
    run = call(*command, "--json", "/dev/full", "--junit", tmp_path / "junit.xml")
    assert run.code == 2 and "/dev/full: cannot write: No space left on device" in run.err
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "0"


def into_a_full_disk(*arguments):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [PROGRAM, *arguments], stdout=full, stderr=subprocess.PIPE, text=True, env=environment()
        )
    assert done.returncode == 2
    assert "standard output: cannot write: No space left on device" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [["list", "--filter", TINY], ["--help"], ["--version"], ["devices"], [*RUN, "--json", "-"]],
)
def test_lost_text_is_an_error(arguments):
    into_a_full_disk(*arguments)


def test_lost_text_does_not_cost_the_report(tmp_path):
    into_a_full_disk(*RUN, "--json", tmp_path / "report.json")
    assert read_report(tmp_path / "report.json")["complete"]


def test_a_limit_on_file_sizes_is_named_and_the_old_file_stays(tmp_path):
    page = tmp_path / "page.html"
    page.write_text("old")
    run = call("--fsize=1024", PROGRAM, "report", REPORT, "--html", page, program="prlimit")
    assert run.code == 2 and "page.html: cannot write: File too large" in run.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_google_benchmarks_json_has_its_aggregates():
    rows = json.loads(call(*BENCH, "--benchmark-out", "-").out)["benchmarks"]
    for cache in ("warm", "cold"):
        name = f"simulated/{TINY}/{cache}/manual_time"
        rounds = [row for row in rows if row["name"] == name]
        for key in ("real_time", "cpu_time", "bytes_per_second"):
            values = [row[key] for row in rounds]
            mean, deviation = np.mean(values), np.std(values, ddof=1)
            aggregates = {
                row["name"]: row[key]
                for row in rows
                if (row["run_name"], row["run_type"]) == (name, "aggregate")
            }
            assert aggregates == pytest.approx(
                {
                    f"{name}_mean": mean,
                    f"{name}_median": np.median(values),
                    f"{name}_stddev": deviation,
                    f"{name}_cv": deviation / mean,
                }
            )

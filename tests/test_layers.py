"""The folders are layers: their #include lines make no cycle, and cross no forbidden border."""

import graphlib
import re
from pathlib import Path

import pytest
from support import ROOT

SOURCE_FOLDERS = [
    "include",
    "formats",
    "harness",
    "reference",
    "suites",
    "kernels",
    "python",
    "tests",
    "benchmarks",
]
SOURCE_SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".cu", ".cuh"}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)

# The plug-in header includes nothing of ours, and counts as a folder of its own.
PLUGIN_HEADER = "include/moe_conform/plugin.h"

# What a folder, with all below it, must not include, even by way of other files.
FORBIDDEN = {
    "formats": ["harness", "reference", "suites", "kernels", "python"],
    "include": ["harness", "reference", "suites", "kernels", "python"],
    "harness": ["reference", "suites", "kernels", "python"],
    "reference": ["harness", "suites", "kernels", "python"],
    "kernels": ["harness", "reference", "suites", "python"],
    "suites": ["kernels", "python"],
    # Only a worker loads an implementation, so the supervisor never starts CUDA.
    "harness/supervisor": ["harness/worker"],
    "harness/mpi": ["harness/worker"],
    "harness/run": ["harness/worker"],
    "harness/worker": ["harness/supervisor"],
    "harness/protocol": ["harness/report", "harness/render"],
    "harness/waivers": ["harness/render", "harness/core/print.hpp"],
}


def read_includes(root):
    """The project's files that each source file includes. A unit test may include anything."""
    includes = {}
    for path in (path for folder in SOURCE_FOLDERS for path in (root / folder).rglob("*")):
        if path.suffix not in SOURCE_SUFFIXES or path.name.endswith("_test.cpp"):
            continue
        included = includes[str(path.relative_to(root))] = set()
        for name in INCLUDE.findall(path.read_text()):
            places = [folder / name for folder in (path.parent, root, root / "include")]
            if found := next(filter(Path.is_file, places), None):
                included.add(str(found.resolve().relative_to(root)))
    return includes


def folder_of(file):
    return file if file == PLUGIN_HEADER else str(Path(file).parent)


def folder_cycle(includes):
    """The folders of one cycle, or none."""
    folders = graphlib.TopologicalSorter()
    for file, included in includes.items():
        folders.add(folder_of(file), *set(map(folder_of, included)) - {folder_of(file)})
    try:
        folders.prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def reached_from(file, includes):
    reached = set()
    waiting = [file]
    while waiting:
        new = includes.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return reached


def forbidden_includes(includes):
    found = set()
    for file in includes:
        banned = [
            ban for top in FORBIDDEN if Path(file).is_relative_to(top) for ban in FORBIDDEN[top]
        ]
        for other in reached_from(file, includes):
            if any(map(Path(other).is_relative_to, banned)):
                found.add((file, other))
    return found


def test_the_folders_make_no_cycle():
    assert folder_cycle(read_includes(ROOT)) == set()


def test_no_file_includes_what_its_folder_must_not():
    includes = read_includes(ROOT)
    assert "harness/cli/program.hpp" in includes["harness/cli/program.cpp"]
    assert forbidden_includes(includes) == set()


def test_every_rule_names_what_exists():
    names = {*FORBIDDEN, *(ban for bans in FORBIDDEN.values() for ban in bans)}
    assert [name for name in names if not (ROOT / name).exists()] == []


def includes_of_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return read_includes(root.resolve())


def test_a_cycle_of_folders_is_found_where_the_files_make_none(tmp_path):
    files = {
        "harness/a/one.cpp": '#include "harness/b/one.hpp"',
        "harness/b/one.hpp": '#include "harness/c/one.hpp"',
        "harness/c/one.hpp": "#include <vector>",
        "harness/a/two.hpp": "",
    }
    assert folder_cycle(includes_of_tree(tmp_path, files)) == set()
    files["harness/c/two.cpp"] = '#include "../a/two.hpp"'
    cycle = folder_cycle(includes_of_tree(tmp_path, files))
    assert cycle == {"harness/a", "harness/b", "harness/c"}


@pytest.mark.parametrize(
    ("file", "included", "is_allowed"),
    [
        ("harness/supervisor/a.cpp", "harness/worker/b.hpp", False),
        ("harness/worker/a.cpp", "harness/supervisor/b.hpp", False),
        ("harness/protocol/a.cpp", "harness/report/b.hpp", False),
        ("harness/core/a.cpp", "suites/common/b.hpp", False),
        ("reference/train/a.cpp", "kernels/train/b.cuh", False),
        ("kernels/train/a.cu", "reference/train/b.hpp", False),
        ("kernels/train/a.cu", "harness/core/b.hpp", False),
        ("kernels/train/a.cu", "formats/b.hpp", True),
        ("suites/common/a.cpp", "reference/train/b.hpp", True),
    ],
)
def test_a_forbidden_include_is_found(tmp_path, file, included, is_allowed):
    includes = includes_of_tree(tmp_path, {file: f'#include "{included}"', included: ""})
    assert forbidden_includes(includes) == (set() if is_allowed else {(file, included)})


def test_a_forbidden_include_is_found_through_another_header(tmp_path):
    files = {
        "harness/supervisor/a.cpp": '#include "harness/cases/b.hpp"',
        "harness/cases/b.hpp": '#include "harness/worker/c.hpp"',
        "harness/worker/c.hpp": "",
    }
    found = forbidden_includes(includes_of_tree(tmp_path, files))
    assert found == {("harness/supervisor/a.cpp", "harness/worker/c.hpp")}

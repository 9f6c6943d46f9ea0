"""Options, and the run from start to end."""

import argparse
import json
import math
import sys
import warnings
from pathlib import Path

from . import report
from .errors import BAD_USAGE, CANNOT_RUN, FAILED, Stop
from .program import Program, find_program
from .selection import default_filters


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Times moe-conform's benchmark cases and the same work in PyTorch, eager and "
        "compiled, on one device. A ratio is printed only if `moe-conform check` accepts "
        "PyTorch's answer. One case at a time is written under TMPDIR.",
        epilog="Exit status: 0 all well, 1 an answer, a compilation or a timing failed, "
        "2 bad usage, 3 this machine cannot run it.",
    )
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], help="[cuda if PyTorch sees a GPU, else cpu]")
    add("--impl", help="our side: cuda, cuda-sim or a plug-in [cuda; on the CPU, cuda-sim]")
    add(
        "--filter",
        action="append",
        metavar="GLOB",
        help="cases of `moe-conform list --bench`; may be repeated [a few of each operation]",
    )
    add("--no-compile", action="store_true", help="leave out torch.compile")
    add(
        "--bench-time",
        type=seconds,
        metavar="SECONDS",
        help="time budget of each side of a case [0.25; on a GPU, 0.5]",
    )
    add("--json", type=Path, metavar="FILE", help="write the results there")
    add("--program", type=Path, metavar="PATH", help="moe-conform [beside this script, or build/]")
    return parser.parse_args()


def choose_device(asked: str | None) -> str:
    try:
        warnings.filterwarnings("ignore", message="Failed to initialize NumPy")
        import torch
    except (ImportError, OSError) as error:
        raise Stop(CANNOT_RUN, f"needs PyTorch, which {sys.executable} lacks ({error})") from error
    if asked == "cuda" and not torch.cuda.is_available():
        raise Stop(CANNOT_RUN, f"--device cuda needs a GPU; PyTorch {torch.__version__} sees none")
    return asked or ("cuda" if torch.cuda.is_available() else "cpu")


def run(options: argparse.Namespace) -> int:
    if (options.device, options.impl) in [("cuda", "cuda-sim"), ("cpu", "cuda")]:
        raise Stop(BAD_USAGE, f"--impl {options.impl} does not run on --device {options.device}")
    device = choose_device(options.device or {"cuda": "cuda", "cuda-sim": "cpu"}.get(options.impl))
    # Not at the top, so that --help and the messages above work without PyTorch.
    from .comparison import Comparer

    on_gpu = device == "cuda"
    budget = options.bench_time or (0.5 if on_gpu else 0.25)
    implementation = options.impl or ("cuda" if on_gpu else "cuda-sim")
    program = Program(find_program(options.program), implementation, on_gpu, budget)
    names = program.list_cases(options.filter or default_filters(on_gpu))
    comparer = Comparer(program, compiles=not options.no_compile)
    results = comparer.empty_results(len(names))

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps(report.to_json(results), indent=2) + "\n")

    save()  # an unwritable path should not cost a whole run
    print(report.heading(results), flush=True)
    for name in names:
        results.cases.append(comparer.compare(name))
        print(report.case_table(results.cases[-1]), flush=True)
        save()
    print(report.summary(results))
    return FAILED if any(case.failed for case in results.cases) else 0


def main() -> int:
    try:
        return run(parse_options())
    except (Stop, OSError) as error:
        print(f"peer-bench: {error}", file=sys.stderr)
        return error.status if isinstance(error, Stop) else BAD_USAGE
    except KeyboardInterrupt:
        return 130

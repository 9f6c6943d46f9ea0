"""Takes one case through both sides: run, check, and only then time."""

import tempfile
from functools import partial
from pathlib import Path

import torch

from .case_file import Case, Tensors, read_case, write_answer
from .cuda_timer import CudaTimer
from .errors import summarize
from .forms import form_of
from .forms.form import Form, NoForm
from .program import Program
from .results import CaseResult, Results, Side
from .sampling import WallTimer


def compile_form(form: Form, inputs: Tensors) -> Form:
    """Raises, where PyTorch's defaults would run some or all of the form eagerly."""
    torch.compiler.reset()  # or earlier cases would count towards the recompile limit
    torch._dynamo.config.suppress_errors = False
    statistics = torch._dynamo.utils.counters["stats"]
    graphs_before = statistics["unique_graphs"]
    compiled: Form = torch.compile(form, fullgraph=True, dynamic=False)
    compiled(inputs)
    if statistics["unique_graphs"] == graphs_before:
        raise RuntimeError("torch.compile is disabled in this environment")
    return compiled


class Comparer:
    def __init__(self, program: Program, compiles: bool) -> None:
        self._program = program
        self._modes = ["eager", "compiled"] if compiles else ["eager"]
        self._timer = (CudaTimer if program.on_gpu else WallTimer)(program.bench_seconds)
        torch.set_num_threads(1)
        # The contracts have dot products accumulate in f32.
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    def empty_results(self, selected: int) -> Results:
        program = self._program
        device_name = torch.cuda.get_device_name() if program.on_gpu else "the CPU"
        version = str(torch.__version__)
        return Results(program.on_gpu, device_name, version, program.implementation, selected)

    def compare(self, name: str) -> CaseResult:
        result = CaseResult(name)
        with tempfile.TemporaryDirectory(prefix="peer-bench-") as folder_name:
            folder = Path(folder_name)
            try:
                case = self._load(name, folder)
                result.operation = case.operation
                form = form_of(case)
            except NoForm as missing:
                result.not_compared = f"no PyTorch form for {missing}"
                return result
            self._program.time_ours(result, folder)
            for mode in self._modes if result.ours.timings else []:
                result.peers[mode] = self._run_peer(mode, form, case, result.ours, folder)
        torch.cuda.empty_cache()  # moe-conform needs the memory for the next case
        return result

    def _load(self, name: str, folder: Path) -> Case:
        # Told from the name, to spare exporting gigabytes.
        if any(axis.startswith("ranks=") for axis in name.rpartition("/")[2].split(",")):
            raise NoForm("several ranks")
        path = self._program.export(name, folder)
        case = read_case(path, "cuda" if self._program.on_gpu else "cpu")
        path.unlink()
        return case

    def _run_peer(self, mode: str, form: Form, case: Case, ours: Side, folder: Path) -> Side:
        if mode == "compiled":
            try:
                form = compile_form(form, case.inputs)
            except Exception as error:  # the compiler's errors share no narrower base
                return Side(problem=f"compilation failed: {summarize(error)}")
        try:
            if problem := self._judge(case, form(case.inputs), ours, folder):
                return Side(problem=problem)
            return Side(self._timer.time(partial(form, case.inputs)), ours.outputs)
        except RuntimeError as error:
            return Side(problem=f"did not run: {summarize(error)}")

    def _judge(self, case: Case, outputs: Tensors, ours: Side, folder: Path) -> str:
        # `check` lets an optional output be absent, but that would be less work.
        if different := sorted(set(outputs) ^ set(ours.outputs)):
            return f"not the same work: only one side writes {', '.join(different)}"
        path = folder / "answer.safetensors"
        write_answer(path, case, outputs)
        complaint = self._program.check(path)
        path.unlink()
        return f"wrong answer: {complaint}" if complaint else ""

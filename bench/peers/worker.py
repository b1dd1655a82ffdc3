"""Each contender has a process of its own, so that no two share a thread pool, an allocator or a crash."""

import gc
import importlib
import multiprocessing
import os
import re
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from . import cases
from .cases import Case, Model
from .form import Run, Setting
from .operands import Expected

MODULES = {
    cases.OURS: "attn",
    cases.PYTORCH: "pytorch",
    cases.FLEX: "flex",
    cases.ONNX_RUNTIME: "onnx_runtime",
    cases.OPENVINO: "openvino",
    cases.GGML: "ggml",
    cases.TRANSFORMERS: "transformers",
    cases.LLAMA_CPP: "llama_cpp",
}
SHORT_CALL_SECONDS = 0.05
LONGEST_SPIN_SECONDS = 2


class WorkerError(Exception):
    pass


def set_environment(setting: Setting) -> None:
    """For the processes that start from now on."""
    for name in [name for name in os.environ if re.match("G?OMP_|KMP_", name)]:
        del os.environ[name]
    os.environ.update(
        OMP_NUM_THREADS=str(setting.threads),
        MKL_NUM_THREADS=str(setting.threads),
        GLIBC_TUNABLES="glibc.malloc.hugetlb=1",  # every large block asks for huge pages, as attn's do
        TORCHINDUCTOR_CACHE_DIR=str(setting.cache / "inductor"),
        TORCHINDUCTOR_COMPILE_THREADS="1",
        TOKENIZERS_PARALLELISM="false",
        ORT_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_TELEMETRY="1",
    )


def wait_until_quiet() -> float:
    """Idle threads spin for a while, and would slow the next contender. Returns their CPU time."""
    start, first = time.perf_counter(), time.process_time()
    while time.perf_counter() - start < LONGEST_SPIN_SECONDS:
        before = time.process_time()
        time.sleep(0.012)  # longer than a tick, at which Linux counts the other threads' time
        if time.process_time() - before < 0.001:
            break
    return time.process_time() - first


def huge_page_share() -> float | None:
    """Of this process's own memory, the interpreter's included."""
    path = Path("/proc/self/smaps_rollup")
    if not path.exists():
        return None
    sizes = dict(re.findall(r"(\w+): +(\d+) kB", path.read_text()))
    return int(sizes["AnonHugePages"]) / int(sizes["Anonymous"])


class Contender:
    """The side within the process. `Worker.ask` calls its methods."""

    def __init__(self, name: str, setting: Setting) -> None:
        self.name = name
        self.setting = setting
        self.runs: dict[str, Run] = {}

    @property
    def module(self) -> Any:
        return importlib.import_module(f".contenders.{MODULES[self.name]}", __package__)

    def version(self) -> str:
        return str(self.module.version(self.setting))

    def begin(self, case: Case) -> list[tuple[str, bool, bool]]:
        self.case = case
        self.forms = {form.name: form for form in self.module.forms(case.work, self.setting)}
        return [(form.name, form.equal, form.compiles) for form in self.forms.values()]

    def check(self, form: str, expected: Expected) -> tuple[float, float, str]:
        """The first call's error and time, and the form's note."""
        run = self.forms[form].build()
        run.reset()
        start = time.perf_counter()
        returned = run.call()
        seconds = time.perf_counter() - start
        self.runs[form] = run
        return expected.error(run.output(returned)), seconds / self.steps(), run.note

    def steps(self) -> int:
        return self.case.work.steps or 1 if isinstance(self.case.work, Model) else 1

    def loop(self, call: Any) -> float:
        start = time.perf_counter()
        for _ in range(self.case.calls):
            call()
        return (time.perf_counter() - start) / self.case.calls / self.steps()

    def turn(self, form: str) -> tuple[float, float]:
        """A call's time, and an empty call's. A short call is made twice: first to wake the threads."""
        run = self.runs[form]
        for _ in range(2):
            run.reset()
            seconds = self.loop(run.call)
            if seconds * self.steps() > SHORT_CALL_SECONDS:
                break
        return seconds, self.loop(run.empty_call) if self.case.calls > 1 else 0

    def drop(self, form: str) -> None:
        self.runs.pop(form, None)
        gc.collect()

    def end(self) -> float | None:
        share = huge_page_share()
        self.runs, self.forms = {}, {}
        gc.collect()
        return share


def serve(name: str, setting: Setting, pipe: Connection) -> None:
    contender = Contender(name, setting)
    while True:
        try:
            method, arguments = pipe.recv()
        except (EOFError, KeyboardInterrupt):
            return
        answer, problem = None, ""
        try:
            answer = getattr(contender, method)(*arguments)
        except Exception as error:  # each library has errors of its own
            problem = " ".join(f"{type(error).__name__}: {error}".split())
        pipe.send((answer, problem, wait_until_quiet()))


class Worker:
    """Starts its process when first asked, and again after a crash."""

    def __init__(self, name: str, setting: Setting) -> None:
        self.name = name
        self.setting = setting
        self.process: Any = None
        self.last_spin = 0.0

    def ask(self, method: str, *arguments: object) -> Any:
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(self.name, self.setting, theirs), daemon=True)
            self.process.start()
            theirs.close()
        try:
            self.pipe.send((method, arguments))
            answer, problem, self.last_spin = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            status, self.process = self.process.exitcode, None
            raise WorkerError(f"its process ended with status {status}") from None
        if problem:
            raise WorkerError(problem)
        return answer

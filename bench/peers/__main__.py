"""Times attn beside its peers. It fails if one of attn's outputs is wrong, and not if a bar is missed."""

import argparse
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from . import checkpoint, machine, operands, turns
from .cases import CASES, OURS, Attention, Case
from .form import Setting
from .report import Report, details
from .results import Result, Timing
from .worker import MODULES, Worker, WorkerError, set_environment

BUILD = Path(__file__).resolve().parents[2] / "build"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"got '{text}'; expected a whole number above 0")
    return int(text)


def some_of(names: Sequence[str]) -> Callable[[str], list[str]]:
    def choose(text: str) -> list[str]:
        chosen = []
        for pattern in text.split(","):
            matches = [name for name in names if fnmatchcase(name.lower(), pattern.lower())]
            if not matches:
                raise argparse.ArgumentTypeError(f"got '{pattern}'; expected some of {', '.join(names)}")
            chosen += matches
        return chosen

    return choose


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("make bench-peers ARGS=", description=__doc__)
    for flag, names in (("--cases", [case.name for case in CASES]), ("--contenders", [*MODULES.values()])):
        text = f"joined by commas, with * for any text: {', '.join(names)}"
        parser.add_argument(flag, type=some_of(names), default=names, help=text)
    parser.add_argument("--rounds", type=positive, default=7, help="at most (%(default)s)")
    parser.add_argument("--threads", type=positive, default=machine.cores(), help="for each (%(default)s)")
    parser.add_argument("--shrink", type=positive, default=1, help="divides the lengths, for a quick trial")
    parser.add_argument("--alone", action="store_true", help="time each form again, without taking turns")
    parser.add_argument("--libraries", type=Path, default=BUILD / "bin", help="the folder of attn's")
    parser.add_argument(
        "--cache", type=Path, default=BUILD / "peers", help="for compiled and converted files"
    )
    parser.add_argument("--report", type=Path, default=BUILD / "peers-report", help="gets .md and .json")
    return parser.parse_args()


def run_case(
    case: Case,
    workers: dict[str, Worker],
    setting: Setting,
    options: argparse.Namespace,
    earlier: list[Result],
) -> Result:
    if isinstance(case.work, Attention):
        expected = operands.write_attention(case.work, setting.inputs)
    else:
        try:
            expected = checkpoint.write_tokens(case.work, setting)
        except (ImportError, OSError) as error:
            problem = f"no model to check against: {error}"
            return Result(case, [Timing(name, "any form", problem=problem) for name in case.peers])
    left_out = {form for result in earlier if result.case.name == case.heat for form in result.outclassed()}
    return turns.measure(case, expected, workers, left_out, options.rounds, options.alone)


def version(worker: Worker) -> str:
    try:
        return str(worker.ask("version"))
    except WorkerError as error:
        return f"not usable ({error})"


def main(options: argparse.Namespace, inputs: Path) -> bool:
    setting = Setting(options.threads, options.libraries.resolve(), options.cache.resolve(), inputs)
    for folder in (setting.cache, options.report.parent):
        folder.mkdir(parents=True, exist_ok=True)
    set_environment(setting)
    cases = [case for case in CASES if case.name in options.cases]
    needed = {OURS, *(peer for case in cases for peer in case.peers if MODULES[peer] in options.contenders)}
    workers = {name: Worker(name, setting) for name in MODULES if name in needed}
    facts = machine.facts() | {name: version(worker) for name, worker in workers.items()}
    facts |= {"Threads": str(options.threads), "Arguments": shlex.join(sys.argv[1:]) or "none"}
    report = Report(facts, machine.has_bf16_instructions(), options.shrink > 1)
    for case in cases:
        start = time.monotonic()
        sized = replace(case, work=case.work.shrunk(options.shrink))
        result = run_case(sized, workers, setting, options, report.results)
        result.elapsed = time.monotonic() - start
        report.results.append(result)
        print(details(result), flush=True)
        # After each case, so that a run that is cut short leaves its rows.
        Path(f"{options.report}.md").write_text(report.markdown(), encoding="utf-8")
        Path(f"{options.report}.json").write_text(report.json(), encoding="utf-8")
    print(f"{report.summary()}\nWritten to {options.report}.md and .json")
    return not any(result.ours_failed for result in report.results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="attn-peers-") as temporary:
        sys.exit(0 if main(parse_arguments(), Path(temporary)) else 1)

"""Checks each form of each contender on a case, then times them in turns."""

from collections.abc import Sequence

from .cases import OURS, Case
from .operands import Expected
from .results import Result, Timing
from .worker import Worker, WorkerError

Forms = set[tuple[str, str]]  # each with its contender

# A peer's form sits out the later rounds once it has had this long.
SECONDS_FOR_THE_FASTEST = 6  # of its library, at equal precision
SECONDS_FOR_OTHERS = 1
SLOW_CALL_SECONDS = 2
LOWER_PRECISION_TOLERANCE = 0.1


def check_forms(worker: Worker, case: Case, expected: Expected, left_out: Forms) -> list[Timing]:
    try:
        forms = worker.ask("begin", case)
    except WorkerError as error:
        return [Timing(worker.name, "any form", problem=str(error))]
    timings = []
    for name, equal, compiles in forms:
        timings.append(timing := Timing(worker.name, name, equal))
        if (worker.name, name) in left_out:
            timing.problem = f"far slower than another form in {case.heat}"
            continue
        try:
            timing.error, seconds, timing.note = worker.ask("check", name, expected)
        except WorkerError as error:
            timing.problem = str(error)
            if worker.process is None:
                for earlier in timings:
                    earlier.problem = earlier.problem or f"lost in the crash of '{name}'"
                break
            continue
        tolerance = expected.tolerance if equal else LOWER_PRECISION_TOLERANCE
        if not timing.error <= tolerance:
            timing.problem = f"WRONG OUTPUT: an error of {timing.error:.1e}; expected at most {tolerance:.1e}"
            worker.ask("drop", name)
        elif seconds > SLOW_CALL_SECONDS and not compiles:
            timing.seconds.append(seconds)  # too long for a cold start to matter
    return timings


def sits_out(timing: Timing, timings: Sequence[Timing]) -> bool:
    if timing.problem:
        return True
    if timing.contender == OURS or not timing.seconds:
        return False
    siblings = [t for t in timings if t.contender == timing.contender and t.equal and t.counts]
    is_fastest = timing is min(siblings, key=lambda sibling: min(sibling.seconds), default=None)
    return sum(timing.seconds) > (SECONDS_FOR_THE_FASTEST if is_fastest else SECONDS_FOR_OTHERS)


def take_turn(worker: Worker, timing: Timing, samples: list[float]) -> None:
    try:
        seconds, timing.empty_call = worker.ask("turn", timing.form)
    except WorkerError as error:
        timing.problem = str(error)
        return
    samples.append(seconds - timing.empty_call)
    timing.spin = max(timing.spin, worker.last_spin)


def measure(
    case: Case, expected: Expected, workers: dict[str, Worker], left_out: Forms, rounds: int, alone: bool
) -> Result:
    present = [workers[name] for name in (OURS, *case.peers) if name in workers]
    timings = [timing for worker in present for timing in check_forms(worker, case, expected, left_out)]
    for index in range(rounds):
        playing = [timing for timing in timings if not sits_out(timing, timings)]
        if index > 0 and len(present) > 1 and all(timing.contender == OURS for timing in playing):
            break
        for timing in reversed(playing) if index % 2 else playing:
            take_turn(workers[timing.contender], timing, timing.seconds)
    for timing in timings if alone else []:
        for _ in timing.seconds:
            take_turn(workers[timing.contender], timing, timing.seconds_alone)
    result = Result(case, timings)
    for worker in present:
        if worker.process is not None:
            result.huge_pages[worker.name] = worker.ask("end")
    return result

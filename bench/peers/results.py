"""What a case measured, and what follows from it."""

import statistics
from dataclasses import dataclass, field

from .cases import EVERY_PEER, OURS, Bar, Case

OUTCLASSED = 1.5


@dataclass
class Timing:
    contender: str
    form: str
    equal: bool = True
    seconds: list[float] = field(default_factory=list)
    seconds_alone: list[float] = field(default_factory=list)
    error: float = float("nan")
    problem: str = ""  # why it has no time
    note: str = ""
    empty_call: float = 0  # already taken off `seconds`
    spin: float = 0  # the most CPU time that its threads took after a turn

    @property
    def counts(self) -> bool:
        return bool(self.seconds) and not self.problem

    @property
    def median(self) -> float:
        return statistics.median_low(self.seconds)  # of two, the first may be a cold one


@dataclass
class Result:
    case: Case
    timings: list[Timing]
    huge_pages: dict[str, float | None] = field(default_factory=dict)
    elapsed: float = 0  # with the preparations

    def best(self, contender: str) -> Timing | None:
        """Its fastest form that is right and of equal precision."""
        names = self.case.peers if contender == EVERY_PEER else (contender,)
        forms = [t for t in self.timings if t.contender in names and t.equal and t.counts]
        return min(forms, key=lambda timing: timing.median, default=None)

    def outclassed(self) -> set[tuple[str, str]]:
        """Each contender and form that took far longer than that contender's best."""
        return {
            (timing.contender, timing.form)
            for timing in self.timings
            if timing.counts
            and (best := self.best(timing.contender))
            and timing.median > OUTCLASSED * best.median
        }

    def speedup(self, rival: str) -> float | None:
        ours, theirs = self.best(OURS), self.best(rival)
        return theirs.median / ours.median if ours and theirs else None

    def verdict(self, bar: Bar) -> str:
        speedup = self.speedup(bar.rival)
        if speedup is None:
            return "NOT MEASURED"
        if speedup < bar.speedup:
            return "MISSED"
        absent = [peer for peer in self.case.peers if bar.rival == EVERY_PEER and not self.best(peer)]
        return f"met, without {', '.join(absent)}" if absent else "met"

    @property
    def ours_failed(self) -> bool:
        return any(timing.contender == OURS and timing.problem for timing in self.timings)

"""The results as Markdown that also reads well in a terminal, and as JSON."""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from .cases import EVERY_PEER, KERNEL_PEERS, MODEL_PEERS, OURS, PYTORCH, TRANSFORMERS, Bar, Model
from .results import Result, Timing

LONGEST_PROBLEM = 300


def plain(text: str) -> str:
    """A library's message may hold anything."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split()).replace("|", "/")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [[plain(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def duration(seconds: float) -> str:
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    value = seconds / unit
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {name}"


def times(speedup: float | None) -> str:
    """Rounded down, so that no miss looks like its bar."""
    return "-" if speedup is None else f"{math.floor(speedup * 100 + 1e-9) / 100:.2f}×"


def form_row(result: Result, timing: Timing) -> list[str]:
    ours = result.best(OURS)
    share = result.huge_pages.get(timing.contender)
    notes = [
        not timing.equal and "lower precision",
        timing.note,
        timing.empty_call and f"after taking off {duration(timing.empty_call)} for Python",
        timing.seconds_alone
        and f"alone {statistics.median_low(timing.seconds_alone) / timing.median:.2f} as long",
    ]
    return [
        timing.contender,
        timing.form,
        duration(timing.median),
        duration(min(timing.seconds)),
        str(len(timing.seconds)),
        times(timing.median / ours.median if ours else None),
        f"{timing.error:.0e}",
        "-" if share is None else f"{share:.0%}",
        "; ".join(str(note) for note in notes if note),
    ]


def details(result: Result) -> str:
    header = ["Contender", "Form", "Median", "Best", "Rounds", "Over attn", "Error", "Huge pages", "Notes"]
    rows = [form_row(result, timing) for timing in result.timings if timing.counts]
    problems = "".join(
        f"\n- Not timed: {t.contender}, {t.form}. `{plain(t.problem)[:LONGEST_PROBLEM].replace('`', '')}`"
        for t in result.timings
        if t.problem
    )
    text = f"### {result.case.name}: {result.case.work}\n\n{table(header, rows)}\n{problems}"
    return text.rstrip() + "\n"


def time_cell(result: Result, contender: str) -> str:
    if best := result.best(contender):
        return duration(best.median)
    problems = [t.problem for t in result.timings if t.contender == contender and t.problem]
    return "WRONG" if any(p.startswith("WRONG") for p in problems) else "not run" if problems else ""


def overview(results: Sequence[Result], peers: Sequence[str], baseline: str) -> str:
    rows = [
        [
            result.case.name,
            *(time_cell(result, name) for name in (OURS, *peers)),
            times(result.speedup(baseline)),
            times(result.speedup(EVERY_PEER)),
        ]
        for result in results
    ]
    return table(["Case", OURS, *peers, f"Against {baseline}", "Against the fastest"], rows) if rows else ""


@dataclass
class Report:
    facts: dict[str, str]  # the hardware, the versions and the command
    has_bf16_instructions: bool
    is_shrunk: bool = False
    results: list[Result] = field(default_factory=list)

    def verdict(self, result: Result, bar: Bar) -> str:
        if self.is_shrunk:
            return "no bar at this size"
        if result.case.needs_bf16_instructions and not self.has_bf16_instructions:
            return "no bar without bf16 instructions"
        return result.verdict(bar)

    def bars(self) -> list[list[str]]:
        return [
            [r.case.name, f"{bar.speedup:g}× {bar.rival}", times(r.speedup(bar.rival)), self.verdict(r, bar)]
            for r in self.results
            for bar in r.case.bars
        ]

    def summary(self) -> str:
        models = [result for result in self.results if isinstance(result.case.work, Model)]
        parts = [
            "## Summary",
            "Median times of each contender's fastest form at equal precision. Above 1×, attn is the faster.",
            overview([result for result in self.results if result not in models], KERNEL_PEERS, PYTORCH),
            overview(models, MODEL_PEERS, TRANSFORMERS),
            table(["Case", "Bar", "Measured", "Verdict"], self.bars()),
            "\n".join(f"- {name}: {plain(fact)}" for name, fact in self.facts.items()),
        ]
        return "\n\n".join(part for part in parts if part) + "\n"

    def markdown(self) -> str:
        return "\n".join(
            ["# attn and its peers\n", self.summary(), "## Cases\n", *map(details, self.results)]
        )

    def json(self) -> str:
        cases = [
            {
                **asdict(result),
                "verdicts": [
                    {
                        **asdict(bar),
                        "measured": result.speedup(bar.rival),
                        "verdict": self.verdict(result, bar),
                    }
                    for bar in result.case.bars
                ],
            }
            for result in self.results
        ]
        # JSON has no NaN, and a wrong output may.
        finite = json.loads(json.dumps({"facts": self.facts, "cases": cases}), parse_constant=lambda _: None)
        return json.dumps(finite, indent=1) + "\n"

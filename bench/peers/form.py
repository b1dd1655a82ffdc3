"""What a contender's module provides: `version(setting)`, and `forms(work, setting)` to yield its `Form`s."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Array = Any  # numpy's


@dataclass(frozen=True)
class Setting:
    threads: int
    libraries: Path  # attn's
    cache: Path  # for what later runs use again
    inputs: Path  # of the current case


def nothing() -> None:
    pass


@dataclass
class Run:
    call: Callable[[], object]  # what is timed
    output: Callable[[Any], Array]  # from what `call` returned: [heads, queries, value dim], or the logits
    reset: Callable[[], object] = nothing  # before each call, untimed
    empty_call: Callable[[], object] = nothing  # crosses from Python as `call` does, and computes nothing
    note: str = ""


@dataclass
class Form:
    """One way to have a library do the work."""

    name: str
    build: Callable[[], Run]
    equal: bool = True  # in precision. Other forms are shown, and count for no bar
    compiles: bool = False  # in its first call

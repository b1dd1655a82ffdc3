"""Backends, and the keywords that operations share."""

import sys
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypedDict

from attn import _core
from attn._arrays import Array, Integers, dtype_of, is_torch, numbers
from attn._policy import check_kind


@dataclass(frozen=True)
class Cpu:
    """The tuned kernels, for float32, bfloat16 and float16.

    0 threads means `torch.get_num_threads()` for tensors, and all for arrays. `batch_invariant` gives a query
    the same bits in a prefill and in decoding.
    """

    threads: int = 0
    batch_invariant: bool = False

    @staticmethod
    def isa() -> str:
        """The instruction set that the package was built for."""
        return _core.isa


@dataclass(frozen=True)
class Reference:
    """The plain definitions on one thread, for float64."""


class KeyOptions(TypedDict, total=False):
    backend: Cpu | Reference | None
    k_start: int | None
    k_positions: Integers | None
    key_counts: Integers | None


class Options(KeyOptions, total=False):
    q_start: int | None
    q_positions: Integers | None
    length: int | None


_TABLES = ("q_positions", "k_positions", "key_counts")


class Settings:
    """Checked options, with copies of their tables, which `handle` borrows."""

    def __init__(self, operation: str, x: Array, options: Any, known: type = Options) -> None:
        for name in options.keys() - known.__annotations__.keys():
            raise TypeError(
                f"{operation}: got the keyword {name}; expected {', '.join(known.__annotations__)}"
            )
        for name in ("q_start", "k_start", "length"):
            if options.get(name) is not None:
                check_kind(f"{operation}: {name}", options[name], Integral, "an integer")
        cpu = _cpu_for(operation, x, options.get("backend"))
        self._tables = [
            None if options.get(name) is None else numbers(f"{operation}: {name}", options[name], "int32")
            for name in _TABLES
        ]
        q_positions, k_positions, key_counts = self._tables
        self.handle = _core.settings(
            cpu.threads or (sys.modules["torch"].get_num_threads() if is_torch(x) else 0),
            cpu.batch_invariant,
            options.get("q_start"),
            options.get("k_start"),
            q_positions,
            k_positions,
            key_counts,
            options.get("length"),
        )


def _cpu_for(operation: str, x: Array, backend: Cpu | Reference | None) -> Cpu:
    """The element type chooses the kernels, so a backend that is named must agree with it."""
    if backend is None:
        return Cpu()
    check_kind(f"{operation}: backend", backend, (Cpu, Reference), "attn.Cpu() or attn.Reference()")
    if isinstance(backend, Reference) != (dtype_of(x) == "float64"):
        raise TypeError(
            f"{operation}: {backend} came with dtype {dtype_of(x)}; "
            "expected float64 on Reference, and float32, bfloat16 or float16 on Cpu"
        )
    return backend if isinstance(backend, Cpu) else Cpu()

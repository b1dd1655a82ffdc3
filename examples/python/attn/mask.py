"""Which keys each query sees. Masks join with `&`, `|` and `~`. i is the query's position and j the key's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attn import _core
from attn._arrays import Array, Integers, borrowed, numbers, rows_of
from attn._policy import LivePolicy, Policy, check_kind

__all__ = [
    "BigBird",
    "BlockSparse",
    "Causal",
    "CausalTopLeft",
    "Dilated",
    "Documents",
    "Explicit",
    "FixedColumns",
    "Global",
    "Longformer",
    "Mask",
    "Padding",
    "Prefix",
    "Strided",
    "TwoSidedWindow",
    "Window",
]


class Mask(Policy):
    """The base of all masks."""

    def __and__(self, other: "Mask") -> "Mask":
        check_kind("the right side of &", other, Mask, "a mask")
        return _Joined("both", (self, other))

    def __or__(self, other: "Mask") -> "Mask":
        check_kind("the right side of |", other, Mask, "a mask")
        return _Joined("either", (self, other))

    def __invert__(self) -> "Mask":
        return _Joined("negate", (self,))

    def __bool__(self) -> bool:
        raise TypeError("a mask met `and`, `or`, `not` or `if`; expected &, | or ~")

    def _tables(self) -> list[Array]:
        """The memory that it borrows."""
        return []


@dataclass(frozen=True, eq=False)
class _Joined(Mask, LivePolicy):
    how: str
    parts: tuple[Mask, ...]

    def _make(self) -> object:
        return getattr(_core, self.how)(*(part._handle() for part in self.parts))

    def _tables(self) -> list[Array]:
        return [table for part in self.parts for table in part._tables()]


@dataclass(frozen=True, eq=False)
class _Own(Mask):
    """What `attn::python::to_mask` gives."""

    handle: object

    def _make(self) -> object:
        return self.handle

    def __deepcopy__(self, memo: object) -> "_Own":
        return self


@dataclass(frozen=True, eq=False)
class Causal(Mask):
    """j <= i. With fewer queries than keys, this is the bottom-right triangle."""

    def _make(self) -> object:
        return _core.causal()


@dataclass(frozen=True, eq=False)
class CausalTopLeft(Mask):
    """j <= the query's index: PyTorch's `is_causal`."""

    def _make(self) -> object:
        return _core.causal_top_left()


@dataclass(frozen=True, eq=False)
class Window(Mask):
    """0 <= i - j < width."""

    width: int

    def _make(self) -> object:
        return _core.window(self.width)


@dataclass(frozen=True, eq=False)
class TwoSidedWindow(Mask):
    """|i - j| < width."""

    width: int

    def _make(self) -> object:
        return _core.two_sided_window(self.width)


@dataclass(frozen=True, eq=False)
class Strided(Mask):
    """(i - j) mod stride = 0."""

    stride: int

    def _make(self) -> object:
        return _core.strided(self.stride)


@dataclass(frozen=True, eq=False)
class FixedColumns(Mask):
    """j mod stride = 0."""

    stride: int

    def _make(self) -> object:
        return _core.fixed_columns(self.stride)


@dataclass(frozen=True, eq=False)
class Dilated(Mask):
    """(i - j) mod stride = 0 and |i - j| < width * stride."""

    width: int
    stride: int = 1

    def _make(self) -> object:
        return _core.dilated(self.width, self.stride)


@dataclass(frozen=True, eq=False)
class Prefix(Mask):
    """j <= i or j < length, with one length for all sequences or one for each."""

    length: int | Sequence[int] | Array

    def _make(self) -> object:
        lengths = [self.length] if np.isscalar(self.length) else self.length
        return _core.prefix(numbers("mask.Prefix: length", lengths, "int64").tolist())


@dataclass(frozen=True, eq=False)
class Global(Mask):
    """i or j is one of these positions."""

    positions: Sequence[int] | Array

    def _make(self) -> object:
        return _core.global_tokens(numbers("mask.Global: positions", self.positions, "int64").tolist())


@dataclass(frozen=True, eq=False)
class Longformer(Mask):
    """`Dilated` or `Global`. `width` is transformers' `attention_window` / 2 + 1."""

    width: int
    stride: int = 1
    global_: Sequence[int] | Array = ()

    def _make(self) -> object:
        positions = numbers("mask.Longformer: global_", self.global_, "int64")
        return _core.longformer(self.width, self.stride, positions.tolist())


@dataclass(frozen=True, eq=False)
class BigBird(Mask):
    """Neighbouring blocks, the first and last, and random ones for each head, in a text of `length`."""

    length: int
    heads: int
    block: int = 64
    random_blocks: int = 3
    seed: int = 0

    def _make(self) -> object:
        return _core.big_bird(self.length, self.heads, self.block, self.random_blocks, self.seed)


@dataclass(frozen=True, eq=False)
class BlockSparse(Mask):
    """layout[head][i // block][j // block]. The heads' axis is optional."""

    layout: Integers
    block: int

    def _make(self) -> object:
        return _core.block_sparse(numbers("mask.BlockSparse: layout", self.layout, "bool"), self.block)


@dataclass(frozen=True, eq=False)
class _FromRows(Mask):
    _maker: str
    _arguments: tuple[object, ...]

    def _make(self) -> object:
        return getattr(_core, self._maker)(*self._arguments)


class Documents(_FromRows):
    """i and j lie in one document. Its makers take one row for all sequences, or a row for each."""

    @classmethod
    def from_lengths(cls, lengths: Integers) -> "Documents":
        return cls("documents_from_lengths", (rows_of("mask.Documents: lengths", lengths),))

    @classmethod
    def from_ids(cls, ids: Integers) -> "Documents":
        return cls("documents_from_ids", (rows_of("mask.Documents: ids", ids),))


class Padding(_FromRows):
    """i and j are both real tokens."""

    @classmethod
    def right(cls, lengths: Sequence[int] | Array) -> "Padding":
        return cls("padding_right", (rows_of("mask.Padding: lengths", lengths),))

    @classmethod
    def left(cls, lengths: Sequence[int] | Array, padded_length: int) -> "Padding":
        return cls("padding_left", (rows_of("mask.Padding: lengths", lengths), padded_length))

    @classmethod
    def from_table(cls, attention_mask: Integers) -> "Padding":
        return cls("padding_from_table", (rows_of("mask.Padding: the table", attention_mask),))


@dataclass(frozen=True, eq=False)
class Explicit(Mask, LivePolicy):
    """Booleans that broadcast to [batch, heads, queries, keys]. True keeps the key. They are not copied."""

    table: Array

    def _make(self) -> object:
        return _core.explicit(borrowed("mask.Explicit: the table", self.table, ["bool"]))

    def _tables(self) -> list[Array]:
        return [self.table]

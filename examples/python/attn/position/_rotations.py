"""Encoders that turn pairs of dimensions of q and k."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from attn import _core
from attn._arrays import Array, numbers
from attn._policy import Policy, check_kind
from attn.position._scalings import Scaling


class Rotation(Policy):
    """The base of the rotations. A spec takes one."""


@dataclass(frozen=True, eq=False)
class NoPe(Rotation):
    """Turns nothing."""

    def _make(self) -> object:
        return _core.no_pe()


@dataclass(frozen=True, eq=False)
class _Rotary(Rotation):
    dim: int
    _: KW_ONLY
    base: float = 10000.0
    interleaved: bool = False
    attention_factor: float | None = None

    def _options(self) -> object:
        return _core.rope_options(self.dim, self.base, self.interleaved, self.attention_factor)


@dataclass(frozen=True, eq=False)
class Rope(_Rotary):
    """Turns a head's first `dim` dimensions, in pairs (i, i + dim / 2), or (2i, 2i + 1) if `interleaved`."""

    scaling: Scaling | None = None

    def frequencies(self) -> list[float]:
        return _core.frequencies(self._scaled())

    def _scaled(self) -> object:
        if self.scaling is None:
            return _core.scaled_rope(self._options(), None)
        check_kind("position.Rope: scaling", self.scaling, Scaling, "one such as position.Yarn(...)")
        return _core.scaled_rope(self._options(), self.scaling._handle())

    def _make(self) -> object:
        return _core.rope(self._scaled())


@dataclass(frozen=True, eq=False)
class GroupedRope(_Rotary):
    """RoPE with base * 2^g, for the KV head's group g."""

    groups: int = 4

    def _make(self) -> object:
        return _core.grouped_rope(self._options(), self.groups)


@dataclass(frozen=True)
class Segment:
    """A part of a multimodal prompt."""

    frames: int
    rows: int
    columns: int
    is_text: bool = False

    @classmethod
    def text(cls, tokens: int) -> "Segment":
        return cls(1, 1, tokens, True)

    @classmethod
    def image(cls, rows: int, columns: int) -> "Segment":
        return cls(1, rows, columns)

    @classmethod
    def video(cls, frames: int, rows: int, columns: int) -> "Segment":
        return cls(frames, rows, columns)


@dataclass(frozen=True, eq=False)
class Coordinates(Policy):
    """Where each token lies: [tokens, axes] or [batch, tokens, axes].

    Positions after the table are refused, or with `text_beyond` counted on from its last row.
    """

    table: Sequence[Sequence[float]] | Array
    text_beyond: bool = False

    @classmethod
    def grid(cls, sizes: Sequence[int]) -> "Coordinates":
        return cls(_core.grid_table(sizes))

    @classmethod
    def multimodal(cls, segments: Sequence[Segment]) -> "Coordinates":
        """As Qwen2-VL numbers them."""
        rows = [[part.frames, part.rows, part.columns, int(part.is_text)] for part in segments]
        return cls(_core.multimodal_table(rows), text_beyond=True)

    def _make(self) -> object:
        return _core.coordinates(numbers("position.Coordinates: the table", self.table), self.text_beyond)


@dataclass(frozen=True, eq=False)
class AxialRope(_Rotary):
    """Each axis turns an equal run of pairs, with the whole range of frequencies."""

    coordinates: Coordinates

    def _make(self) -> object:
        check_kind("position.AxialRope: coordinates", self.coordinates, Coordinates, "position.Coordinates")
        return _core.axial_rope(self._options(), self.coordinates._handle())


@dataclass(frozen=True, eq=False)
class SectionedRope(Rotation):
    """Each section of the pairs turns by its own coordinate, as in Qwen2-VL; Qwen3-VL is `alternating`."""

    rope: Rope
    coordinates: Coordinates
    time: int = 16
    height: int = 24
    width: int = 24
    alternating: bool = False

    def _make(self) -> object:
        check_kind("position.SectionedRope: rope", self.rope, Rope, "position.Rope")
        check_kind(
            "position.SectionedRope: coordinates", self.coordinates, Coordinates, "position.Coordinates"
        )
        return _core.sectioned_rope(
            self.rope._scaled(),
            self.coordinates._handle(),
            self.time,
            self.height,
            self.width,
            self.alternating,
        )

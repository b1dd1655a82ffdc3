"""Encoders that add to the logits, after the score modifiers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from attn import _core
from attn._arrays import Array, numbers
from attn._policy import LivePolicy, Policy


@dataclass(frozen=True, eq=False)
class Alibi(Policy):
    """-slope[head] * distance, with the paper's slopes for this many query heads."""

    heads: int
    _slopes: tuple[float, ...] | None = field(default=None, repr=False)

    @classmethod
    def from_slopes(cls, slopes: Sequence[float] | Array) -> "Alibi":
        """They are copied, and get no gradient."""
        if getattr(slopes, "requires_grad", False):
            raise ValueError(
                "position.Alibi: slopes requires a gradient, and gets none; expected it detached"
            )
        listed = numbers("position.Alibi: slopes", slopes).tolist()
        return cls(len(listed), tuple(listed))

    def slopes(self) -> list[float]:
        return _core.alibi_slopes(self.heads) if self._slopes is None else list(self._slopes)

    def _make(self) -> object:
        return _core.alibi(self.slopes())


@dataclass(frozen=True, eq=False)
class T5Bias(LivePolicy):
    """table[the distance's bucket][head]. The table may be learned. T5 itself also needs `.scale(1)`."""

    table: Array
    bidirectional: bool = True
    max_distance: int = 128

    def _make(self) -> object:
        table = numbers("position.T5Bias: the table", self.table)
        return _core.t5_bias(table, self.bidirectional, self.max_distance)

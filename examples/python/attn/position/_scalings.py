"""What stretches RoPE beyond its trained length."""

from collections.abc import Sequence
from dataclasses import dataclass

from attn import _core
from attn._policy import Policy


class Scaling(Policy):
    """The base of what `Rope` takes as its `scaling`."""


@dataclass(frozen=True, eq=False)
class Linear(Scaling):
    """Divides every frequency."""

    factor: float

    def _make(self) -> object:
        return _core.linear(self.factor)


@dataclass(frozen=True, eq=False)
class Ntk(Scaling):
    """Raises the base."""

    factor: float

    def _make(self) -> object:
        return _core.ntk(self.factor)


@dataclass(frozen=True, eq=False)
class DynamicNtk(Scaling):
    """Raises the base as the sequence outgrows its trained length."""

    factor: float
    trained_length: int

    def _make(self) -> object:
        return _core.dynamic_ntk(self.factor, self.trained_length)


@dataclass(frozen=True, eq=False)
class Yarn(Scaling):
    """Divides the slow pairs, ramping over the index, and has an attention factor."""

    factor: float
    trained_length: int
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True
    mscale: float = 0.0
    mscale_all_dim: float = 0.0

    def _make(self) -> object:
        return _core.yarn(
            self.factor,
            self.trained_length,
            self.beta_fast,
            self.beta_slow,
            self.truncate,
            self.mscale,
            self.mscale_all_dim,
        )


@dataclass(frozen=True, eq=False)
class Llama3(Scaling):
    """Divides the slow pairs, ramping over their turns."""

    factor: float = 8.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    trained_length: int = 8192

    def _make(self) -> object:
        return _core.llama3(self.factor, self.low_freq_factor, self.high_freq_factor, self.trained_length)


@dataclass(frozen=True, eq=False)
class LongRope(Scaling):
    """A divisor for each pair, from the list that the sequence's length chooses."""

    short_factors: Sequence[float]
    long_factors: Sequence[float]
    factor: float
    trained_length: int

    def _make(self) -> object:
        return _core.long_rope(self.short_factors, self.long_factors, self.factor, self.trained_length)


@dataclass(frozen=True, eq=False)
class Proportional(Scaling):
    """Stops all but the fastest `share` of the pairs."""

    share: float
    factor: float = 1.0

    def _make(self) -> object:
        return _core.proportional(self.share, self.factor)

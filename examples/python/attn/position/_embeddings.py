"""Encoders that are added to embeddings."""

from dataclasses import dataclass
from typing import Any

from attn import _core
from attn._arrays import Array, as_dtype, borrowed, dtype_of


class Embedding:
    """The base of what `attn.add_positions` takes."""

    def _add(self, settings: object, x: Array) -> Any:
        raise NotImplementedError

    def _table(self, name: str, x: Array) -> Any:
        """One of its fields, in the type of `x`."""
        table = getattr(self, name)
        return as_dtype(borrowed(f"position.{type(self).__name__}: {name}", table), dtype_of(x))


@dataclass(frozen=True, eq=False)
class Sinusoidal(Embedding):
    """Sines and cosines, interleaved or `split`."""

    base: float = 10000.0
    split: bool = False

    def _add(self, settings: object, x: Array) -> Any:
        return _core.add_sinusoidal(settings, x, self.base, self.split)


@dataclass(frozen=True, eq=False)
class Learned(Embedding):
    """The row `offset` + position of [positions, width]."""

    table: Array
    offset: int = 0

    def _add(self, settings: object, x: Array) -> Any:
        return _core.add_learned(settings, x, self._table("table", x), self.offset)


@dataclass(frozen=True, eq=False)
class Cape(Embedding):
    """A two-layer network of the position's waves and the embedding: [inner, 2 * width], [width, inner]."""

    hidden: Array
    output: Array
    hidden_bias: Array | None = None
    output_bias: Array | None = None

    def _add(self, settings: object, x: Array) -> Any:
        hidden_bias = None if self.hidden_bias is None else self._table("hidden_bias", x)
        output_bias = None if self.output_bias is None else self._table("output_bias", x)
        return _core.add_cape(
            settings, x, self._table("hidden", x), hidden_bias, self._table("output", x), output_bias
        )

"""Modifiers of the scaled logit, which run in the order given."""

from collections.abc import Sequence
from dataclasses import dataclass

from attn import _core
from attn._arrays import Array, borrowed, is_torch, numbers
from attn._policy import LivePolicy, Policy

__all__ = ["Bias", "Modifier", "Sinks", "SoftCap", "Temperature"]


class Modifier(Policy):
    """The base of what `Spec.score` takes."""

    _hides_keys = False
    _reveals_keys = False


@dataclass(frozen=True, eq=False)
class _Own(Modifier):
    """What `attn::python::to_modifier` gives."""

    handle: object
    _hides_keys: bool
    _reveals_keys: bool

    def _make(self) -> object:
        return self.handle

    def __deepcopy__(self, memo: object) -> "_Own":
        return self


@dataclass(frozen=True, eq=False)
class SoftCap(Modifier):
    """cap * tanh(score / cap). It must come before a `Bias`, or it would reveal the keys that one hides."""

    cap: float
    _reveals_keys = True

    def _make(self) -> object:
        return _core.soft_cap(self.cap)


@dataclass(frozen=True, eq=False)
class Temperature(Modifier):
    """score / temperature."""

    temperature: float

    def _make(self) -> object:
        return _core.temperature(self.temperature)


@dataclass(frozen=True, eq=False)
class Bias(Modifier, LivePolicy):
    """Adds a tensor that broadcasts to [batch, heads, queries, keys]. It is not copied, and may learn."""

    tensor: Array
    _hides_keys = True

    def _make(self) -> object:
        if is_torch(self.tensor) and self.tensor.is_neg():  # type: ignore[attr-defined]
            raise ValueError("score.Bias: the tensor is a lazily negated view; expected its resolve_neg()")
        return _core.bias(borrowed("score.Bias: the tensor", self.tensor))


@dataclass(frozen=True, eq=False)
class Sinks(Modifier, LivePolicy):
    """Gives each query head a logit that joins the softmax and has no value. They may be learned."""

    logits: Sequence[float] | Array

    def _make(self) -> object:
        return numbers("score.Sinks: logits", self.logits)

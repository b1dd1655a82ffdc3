"""The policies of one attention."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, TypeVar

from attn import _core
from attn._policy import Policy, check_kind
from attn.mask import Mask
from attn.position import Alibi, Rotation, T5Bias
from attn.score import Bias, Modifier, Sinks

PolicyT = TypeVar("PolicyT", bound=Policy)


@dataclass(frozen=True, eq=False)
class Spec:
    """Start from `attn.spec()`; each step returns a new spec.

    Policies apply in a fixed order: rotation, scale, score modifiers, position biases, mask, sinks, dropout.
    """

    _rotation: Rotation | None = None
    _mask: Mask | None = None
    _before_bias: tuple[Modifier, ...] = ()
    _bias: Bias | None = None
    _after_bias: tuple[Modifier, ...] = ()
    _alibis: tuple[Alibi, ...] = ()
    _t5: T5Bias | None = None
    _sinks: Sinks | None = None
    _scale: float | None = None
    _rate: float = 0.0
    _seed: int | None = None

    def position(self, encoder: Rotation | Alibi | T5Bias, *others: Rotation | Alibi | T5Bias) -> "Spec":
        """Adds position encoders: at most one rotation and one `T5Bias`, and any `Alibi`."""
        expected = "a rotation such as position.Rope(...), position.Alibi(...) or position.T5Bias(...)"
        check_kind("Spec.position: encoder", encoder, (Rotation, Alibi, T5Bias), expected)
        if isinstance(encoder, Rotation):
            added = replace(self, _rotation=_only(self._rotation, encoder, "rotation"))
        elif isinstance(encoder, T5Bias):
            added = replace(self, _t5=_only(self._t5, encoder, "position.T5Bias"))
        else:
            added = replace(self, _alibis=(*self._alibis, encoder))
        return added.position(*others) if others else added

    def mask(self, mask: Mask) -> "Spec":
        """Adds a mask. A key must pass all of a spec's masks."""
        check_kind("Spec.mask: mask", mask, Mask, "one such as mask.Causal(), or mask.Explicit(booleans)")
        return replace(self, _mask=mask if self._mask is None else self._mask & mask)

    def score(self, modifier: Modifier) -> "Spec":
        """Adds a modifier, which runs after the earlier ones. A spec takes one `Bias` and one `Sinks`."""
        check_kind("Spec.score: modifier", modifier, Modifier, "one such as score.SoftCap(30)")
        if isinstance(modifier, Sinks):
            return replace(self, _sinks=_only(self._sinks, modifier, "score.Sinks"))
        if isinstance(modifier, Bias):
            return replace(self, _bias=_only(self._bias, modifier, "score.Bias"))
        hides_keys = self._bias is not None or any(earlier._hides_keys for earlier in self._before_bias)
        if modifier._reveals_keys and hides_keys:
            raise ValueError(
                "Spec.score: a cap came after a bias, whose hidden keys it would reveal; expected it first"
            )
        if self._bias is None:
            return replace(self, _before_bias=(*self._before_bias, modifier))
        return replace(self, _after_bias=(*self._after_bias, modifier))

    def scale(self, factor: float) -> "Spec":
        """Sets the factor on q . k. The default is 1 / sqrt(dim)."""
        check_kind("Spec.scale: factor", factor, Real, "a number")
        return replace(self, _scale=float(factor))

    def dropout(self, rate: float, seed: int | None = None) -> "Spec":
        """Drops this share of the weights, the same ones whenever `seed` is the same.

        Without a seed, `attn.torch` draws one from torch's generator at each call, and other calls take 0.
        """
        check_kind("Spec.dropout: rate", rate, Real, "a number")
        if not 0 <= rate <= 1:
            raise ValueError(f"Spec.dropout: rate is {rate}; expected 0 to 1")
        if seed is not None:
            check_kind("Spec.dropout: seed", seed, Integral, "an integer")
            seed = int(seed) % 2**64
        return replace(self, _rate=float(rate), _seed=seed)

    def without_dropout(self) -> "Spec":
        return replace(self, _rate=0.0, _seed=None)

    def _learned(self) -> tuple[Any, Any, Any]:
        """The bias, T5's table and the sinks, or None for each that is missing."""
        return (
            self._bias and self._bias.tensor,
            self._t5 and self._t5.table,
            self._sinks and self._sinks.logits,
        )

    def _handle(self) -> object:
        return _core.spec(
            _handle_of(self._rotation),
            _handle_of(self._mask),
            [modifier._handle() for modifier in self._before_bias],
            _handle_of(self._bias),
            [modifier._handle() for modifier in self._after_bias],
            [alibi._handle() for alibi in self._alibis],
            _handle_of(self._t5),
            _handle_of(self._sinks),
            self._scale,
            self._rate,
            self._seed or 0,
        )


def spec() -> Spec:
    """Plain attention: no position encoder, no mask, no modifier."""
    return Spec()


def check_spec(operation: str, given: object) -> None:
    check_kind(f"{operation}: spec", given, Spec, "one such as attn.spec().mask(attn.mask.Causal())")


def _only(held: PolicyT | None, added: PolicyT, what: str) -> PolicyT:
    if held is not None:
        raise ValueError(f"Spec: a second {what} came; expected one at most")
    return added


def _handle_of(policy: Policy | None) -> object:
    return None if policy is None else policy._handle()

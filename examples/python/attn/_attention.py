"""Attention, its gradients and its weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from attn import _core
from attn._arrays import (
    Array,
    ArrayT,
    as_dtype,
    as_kind,
    borrowed,
    dtype_of,
    empty,
    empty_as,
    real_of,
    refuse_graph,
)
from attn._settings import Options, Settings
from attn._spec import Spec, check_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack

AXES = ("batch", "heads", "tokens", "dim")


@dataclass(frozen=True, eq=False)
class Result(Generic[ArrayT]):
    """`out`, and each query's `lse`: ln of its softmax's denominator. It unpacks as `out, lse`."""

    out: ArrayT
    lse: ArrayT

    def __iter__(self) -> Iterator[ArrayT]:
        return iter((self.out, self.lse))


@dataclass(frozen=True, eq=False)
class Gradients(Generic[ArrayT]):
    """Each has the shape of what it belongs to. A table that the spec lacks has None."""

    q: ArrayT
    k: ArrayT
    v: ArrayT
    bias: ArrayT | None
    t5_table: ArrayT | None
    sinks: ArrayT | None


def operands(operation: str, **named: Array) -> list[Any]:
    """Borrows arrays of four axes and one element type."""
    arrays = [borrowed(f"{operation}: {name}", x, axes=AXES) for name, x in named.items()]
    if len({dtype_of(x) for x in arrays}) > 1:
        types = ", ".join(f"{name} is {dtype_of(x)}" for name, x in named.items())
        raise TypeError(f"{operation}: {types}; expected one dtype")
    return arrays


def attend(spec: Spec, q: ArrayT, k: ArrayT, v: ArrayT, **options: Unpack[Options]) -> Result[ArrayT]:
    """softmax(q k^T) v under the spec's policies. Arrays are [batch, heads, tokens, dim], and unrotated.

    With fewer heads in k and v than in q, consecutive query heads share one. A query that sees no key gives
    zeros, and an `lse` of minus infinity.
    """
    check_spec("attend", spec)
    refuse_graph("attend", "attn.torch.attend", q, k, v, *spec._learned())
    q, k, v = operands("attend", q=q, k=k, v=v)
    return run_attend(spec, Settings("attend", q, options), q, k, v)


def run_attend(spec: Spec, settings: Settings, q: Any, k: Any, v: Any) -> Result[Any]:
    result = Result(empty_as(q, v.shape[3]), empty(q, q.shape[:3], real_of(q)))
    _core.attend(spec._handle(), settings.handle, q, k, v, result.out, result.lse)
    return result


def backward(
    spec: Spec,
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    result: Result[ArrayT] | tuple[ArrayT, ArrayT],
    grad_out: ArrayT,
    grad_lse: ArrayT | None = None,
    **options: Unpack[Options],
) -> Gradients[ArrayT]:
    """The gradients of a loss through `attend`, given its result for the same spec, arrays and options."""
    check_spec("backward", spec)
    if not isinstance(result, Result | tuple):
        raise TypeError(f"backward: result is a {type(result).__name__}; expected attend's, or (out, lse)")
    out, lse = result
    wanted = [table is not None for table in spec._learned()]
    settings = Settings("backward", borrowed("backward: q", q), options)
    return Gradients(*run_backward(spec, settings, q, k, v, out, lse, grad_out, grad_lse, wanted))


def run_backward(
    spec: Spec,
    settings: Settings,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    grad_out: Any,
    grad_lse: Any,
    wanted: Sequence[bool],
) -> list[Any]:
    """`wanted` says which of the spec's three tables get a gradient."""
    q, k, v, out, grad_out = operands("backward", q=q, k=k, v=v, out=out, grad_out=grad_out)
    real = real_of(q)
    lse = borrowed("backward: lse", lse, [real])
    grad_lse = None if grad_lse is None else borrowed("backward: grad_lse", grad_lse, [real])
    grads = [empty_as(x, x.shape[3]) for x in (q, k, v)]
    for table, is_wanted in zip(spec._learned(), wanted, strict=True):
        grads.append(empty(q, np.shape(table), real) if is_wanted else None)
    _core.backward(spec._handle(), settings.handle, q, k, v, out, lse, grad_out, grad_lse, *grads)
    return grads


def key_mass(spec: Spec, q: ArrayT, k: ArrayT, lse: ArrayT, **options: Unpack[Options]) -> ArrayT:
    """Each key's weight, summed over queries and averaged over its group's heads: [batch, kv_heads, keys].

    `lse` comes from `attend` with the same spec and options. No gradient is recorded.
    """
    check_spec("key_mass", spec)
    q, k = operands("key_mass", q=q, k=k)
    lse = borrowed("key_mass: lse", lse, [real_of(q)])
    settings = Settings("key_mass", q, options)
    return as_kind(q, _core.key_mass(spec._handle(), settings.handle, q, k, lse))


def weights(spec: Spec, q: ArrayT, k: ArrayT, **options: Unpack[Options]) -> ArrayT:
    """The whole matrix before dropout, [batch, heads, queries, keys], for looking at small inputs."""
    check_spec("weights", spec)
    q, k = (as_dtype(x, real_of(x)) for x in operands("weights", q=q, k=k))
    settings = Settings("weights", q, options)
    return as_kind(q, _core.weights(spec._handle(), settings.handle, q, k))

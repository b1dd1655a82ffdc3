"""`attend` and `backward` as a node of autograd's graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import torch

from attn._attention import Result, operands, run_attend, run_backward
from attn._policy import check_kind
from attn._settings import Options, Settings
from attn._spec import Spec, check_spec

if TYPE_CHECKING:
    from typing_extensions import Unpack

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


def uncompiled(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """`torch.compiler.disable`, but without importing the compiler, which takes seconds."""

    @wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Returned:
        chosen = torch.compiler.disable(function) if torch.compiler.is_dynamo_compiling() else function
        return chosen(*arguments, **keywords)

    return call


@uncompiled
def attend(
    spec: Spec, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Unpack[Options]
) -> Result[torch.Tensor]:
    """`attn.attend` with autograd, from `out` and `lse` to q, k, v, the bias, T5's table and the sinks."""
    check_spec("attend", spec)
    for name, x in (("q", q), ("k", k), ("v", v)):
        check_kind(f"attend: {name}", x, torch.Tensor, "a torch tensor")
    q, k, v = autocast(q), autocast(k), autocast(v)
    if spec._rate > 0 and spec._seed is None:
        spec = spec.dropout(spec._rate, int(torch.randint(2**63 - 1, (), device="cpu")))
    tables = [table if isinstance(table, torch.Tensor) else None for table in spec._learned()]
    return Result(*_Attend.apply(spec, Settings("attend", q, options), q, k, v, *tables))


def autocast(x: torch.Tensor) -> torch.Tensor:
    """As PyTorch casts the arguments of its own attention."""
    if torch.is_autocast_enabled("cpu") and x.is_cpu and x.is_floating_point() and x.dtype != torch.float64:
        return x.to(torch.get_autocast_dtype("cpu"))
    return x


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spec: Spec, settings: Settings, q: Any, k: Any, v: Any, *tables: Any) -> Any:
        out, lse = run_attend(spec, settings, *operands("attend", q=q, k=k, v=v))
        ctx.spec, ctx.settings = spec, settings
        ctx.set_materialize_grads(False)
        # Saving the masks' tables has autograd refuse one that has changed since.
        masks = [] if spec._mask is None else spec._mask._tables()
        ctx.save_for_backward(q, k, v, out, lse, *tables, *(x for x in masks if isinstance(x, torch.Tensor)))
        return out, lse

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        q, k, v, out, lse, *tables = ctx.saved_tensors[:8]
        grad_out, grad_lse = grads
        if grad_out is None:
            grad_out = out.new_zeros(()).expand_as(out)
        wanted = ctx.needs_input_grad[5:]
        return (
            None,
            None,
            *_Backward.apply(ctx.spec, ctx.settings, wanted, q, k, v, out, lse, grad_out, grad_lse, *tables),
        )


class _Backward(torch.autograd.Function):
    """A node of its own, so that a second derivative raises, and is never silently zero."""

    @staticmethod
    def forward(ctx: Any, spec: Spec, settings: Settings, wanted: tuple[bool, ...], *tensors: Any) -> Any:
        q, k, v, out, lse, grad_out, grad_lse = tensors[:7]
        return tuple(run_backward(spec, settings, q, k, v, out, lse, grad_out, grad_lse, wanted))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError(
            "attn has no second derivative: a gradient that was made with create_graph=True cannot be "
            "differentiated through attention. Use PyTorch's math attention for that"
        )

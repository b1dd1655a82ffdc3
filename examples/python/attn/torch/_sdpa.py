"""PyTorch's `scaled_dot_product_attention`, which only reshapes its arguments for `attend`."""

import math
from collections.abc import Sequence

import torch

from attn._arrays import dtype_of
from attn._policy import check_kind
from attn._spec import Spec
from attn.mask import CausalTopLeft, Explicit
from attn.score import Bias
from attn.torch._autograd import attend, autocast, uncompiled

NAME = "scaled_dot_product_attention"
_PLAIN = Spec()
_CAUSAL = _PLAIN.mask(CausalTopLeft())


@uncompiled
def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention`, for CPU tensors.

    `is_causal` is the top-left triangle. A query that sees no key gives zeros. Dropout is seeded from torch's
    generator, and drops other weights than PyTorch's would.
    """
    for name, x in (("query", query), ("key", key), ("value", value)):
        check_kind(f"{NAME}: {name}", x, torch.Tensor, "a torch tensor")
        if x.is_nested:
            raise TypeError(f"{NAME}: {name} is a nested tensor; expected a dense one")
        if x.ndim < 2:
            raise ValueError(f"{NAME}: {name} has shape {list(x.shape)}; expected [..., tokens, dim]")
    check_kind(f"{NAME}: is_causal", is_causal, bool, "a bool")
    query, key, value = autocast(query), autocast(key), autocast(value)
    leading = _leading_shape(query, key, value, enable_gqa)
    if leading[-1:] == (0,):  # the library takes no sequences, but wants a head
        q, k, v = (x.unsqueeze(-3) for x in (query, key, value))
        lifted = attn_mask if attn_mask is None or attn_mask.ndim < 3 else attn_mask.unsqueeze(-3)
        return scaled_dot_product_attention(q, k, v, lifted).squeeze(-3)
    batch, heads = leading[:-1], leading[-1] if leading else 1

    spec = _CAUSAL if is_causal else _PLAIN
    if attn_mask is not None:
        table = _checked_mask(attn_mask, query, (*leading, query.shape[-2], key.shape[-2]))
        table = _fold(table, [1] * len(batch) if math.prod(table.shape[:-3]) == 1 else batch, _heads(table))
        spec = spec.mask(Explicit(table)) if table.dtype == torch.bool else spec.score(Bias(table))
    if scale is not None:
        spec = spec.scale(float(scale))
    if dropout_p != 0:
        spec = spec.dropout(float(dropout_p))

    kv_heads = math.lcm(_heads(key), _heads(value))
    q, k, v = _fold(query, batch, heads), _fold(key, batch, kv_heads), _fold(value, batch, kv_heads)
    out = attend(spec, q, k, v).out
    return out if len(leading) == 2 else out.reshape(*leading, *out.shape[2:])


def _heads(x: torch.Tensor) -> int:
    return x.shape[-3] if x.ndim > 2 else 1


def _leading_shape(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, enable_gqa: bool
) -> tuple[int, ...]:
    """The result's axes before its last two."""
    shapes = [tuple(x.shape[:-2]) for x in (query, key, value)]
    if (
        enable_gqa
        and all(shapes)
        and all(_heads(x) > 0 and _heads(query) % _heads(x) == 0 for x in (key, value))
    ):
        shapes = [(*shape[:-1], _heads(query)) for shape in shapes]
    elif enable_gqa:
        shapes = []
    leading = _broadcast(shapes)
    if leading is None:
        rule = (
            "heads in key and value that divide the query's" if enable_gqa else "enable_gqa=True for groups"
        )
        raise ValueError(
            f"{NAME}: query is {list(query.shape)}, key {list(key.shape)} and value {list(value.shape)}; "
            f"expected leading axes that broadcast, and {rule}"
        )
    return leading


def _broadcast(shapes: Sequence[Sequence[int]]) -> tuple[int, ...] | None:
    if not shapes:
        return None
    if all(shape == shapes[0] for shape in shapes):
        return tuple(shapes[0])
    rank = max(map(len, shapes))
    extents = [{shape[axis] for shape in shapes if len(shape) >= -axis} - {1} for axis in range(-rank, 0)]
    return (
        None
        if any(len(found) > 1 for found in extents)
        else tuple(max(found, default=1) for found in extents)
    )


def _checked_mask(mask: torch.Tensor, query: torch.Tensor, logits: tuple[int, ...]) -> torch.Tensor:
    check_kind(f"{NAME}: attn_mask", mask, torch.Tensor, "a torch tensor")
    if type(mask).__name__ == "CausalBias":
        raise TypeError(
            f"{NAME}: attn_mask is a CausalBias; expected a dense tensor, or attend with mask.Causal"
        )
    mask = autocast(mask)
    if mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise TypeError(
            f"{NAME}: attn_mask has dtype {dtype_of(mask)}; expected bool, float32 or the query's"
        )
    if _broadcast([mask.shape, logits]) != logits:
        raise ValueError(
            f"{NAME}: attn_mask has shape {list(mask.shape)}; expected it to broadcast to {list(logits)}"
        )
    return mask.resolve_neg() if mask.ndim >= 2 else mask.reshape(1, -1)


def _fold(x: torch.Tensor, batch: Sequence[int], heads: int) -> torch.Tensor:
    """As [batch, heads, rows, columns]. It copies only if no strides can say that."""
    rest = x.shape[-2:]
    folded = (math.prod(batch), heads, *rest)
    if x.shape == folded:
        return x
    if x.numel() == math.prod(folded) > 0:
        return x.reshape(folded)  # an expand would have autograd copy the gradient
    if _heads(x) not in (1, heads):
        x = x.repeat_interleave(heads // _heads(x), dim=-3)
    return x.expand(*batch, heads, *rest).reshape(folded)

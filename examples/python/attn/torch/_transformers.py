"""`attn_implementation="attn"` in transformers."""

import sys
import warnings
from functools import cache
from typing import Any

import torch

from attn._spec import Spec
from attn.mask import CausalTopLeft, Explicit
from attn.score import Bias, Sinks, SoftCap
from attn.torch._autograd import attend, uncompiled

# What some models pass in place of a mask, or to change the result in other ways.
REFUSED = ("indices", "block_indices", "head_mask", "cache", "block_table")
REMEDY = 'expected another attn_implementation, such as "eager"'


def register() -> None:
    """Makes `attn_implementation="attn"` work in transformers. Call it before loading a model."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register("attn", _attention)
    # Without a mask function, transformers would drop padding and windows without a word.
    AttentionMaskInterface.register("attn", _mask)


@cache
def _takes_fused_masks(source: str) -> bool:
    """Whether a module's models expect boolean masks, and none for plain causal attention."""
    members = vars(sys.modules[source]).values() if source in sys.modules else []
    return any(
        isinstance(member, type)
        and member.__module__ == source
        and any(getattr(member, flag, False) for flag in ("_supports_sdpa", "_supports_flash_attn"))
        for member in members
    )


def _mask(**arguments: Any) -> torch.Tensor | None:
    from transformers.masking_utils import eager_mask, sdpa_mask

    config = arguments.get("config")
    source = type(config).__module__.replace(".configuration_", ".modeling_")
    is_known = source.startswith("transformers.") and ".modeling_" in source and source in sys.modules
    if (
        is_known
        and not getattr(config, "sub_configs", None)
        and not hasattr(sys.modules[source], "ALL_ATTENTION_FUNCTIONS")
    ):
        raise ValueError(
            f"attn: the models of {type(config).__name__} have attention code of their own; {REMEDY}"
        )
    # An additive mask means the same to every model, but lets no tile be skipped.
    return (sdpa_mask if _takes_fused_masks(source) else eager_mask)(**arguments)


@uncompiled
def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **extras: Any,
) -> tuple[torch.Tensor, None]:
    """Windows, padding and packed sequences all come in `attention_mask`."""
    _check_extras(module, attention_mask, extras)
    spec = Spec() if scaling is None else Spec().scale(float(scaling))
    if extras.get("softcap") is not None:
        spec = spec.score(SoftCap(extras["softcap"]))
    for name in ("s_aux", "sinks"):
        if extras.get(name) is not None:
            spec = spec.score(Sinks(extras[name]))

    bias = extras.get("position_bias")
    if attention_mask is None:
        if is_causal is None:
            is_causal = getattr(module, "is_causal", _takes_fused_masks(type(module).__module__))
        # A lone query is the newest token, and sees every key.
        if is_causal and query.shape[2] > 1:
            spec = spec.mask(CausalTopLeft())
    elif attention_mask.dtype == torch.bool:
        spec = spec.mask(Explicit(attention_mask))
    else:
        bias = attention_mask if bias is None else bias + attention_mask
    if bias is not None:
        spec = spec.score(Bias(bias))

    batch = max(query.shape[0], key.shape[0])  # learned queries come once for all sequences
    q, k, v = (x if x.shape[0] == batch else x.expand(batch, -1, -1, -1) for x in (query, key, value))
    return attend(spec.dropout(dropout), q, k, v).out.transpose(1, 2).contiguous(), None


def _check_extras(module: torch.nn.Module, mask: torch.Tensor | None, extras: dict[str, Any]) -> None:
    who = f"attn: {type(module).__name__}"
    for name in REFUSED:
        if extras.get(name) is not None:
            raise ValueError(f"{who} passes {name}, which attn cannot honour; {REMEDY}")
    if extras.get("output_attentions"):
        warnings.warn(f"{who} was asked for its weights, and gives none; {REMEDY}", stacklevel=1)
    starts = extras.get("cu_seq_lens_q")
    if mask is None and starts is not None and len(starts) > 2:
        raise ValueError(
            f"{who} got packed sequences in cu_seq_lens_q and no mask; expected position_ids that restart, "
            "with use_cache=False and no attention_mask"
        )

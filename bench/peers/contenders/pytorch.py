"""PyTorch's fused `scaled_dot_product_attention`."""

from collections.abc import Iterator
from functools import partial

import torch

from ..cases import Attention
from ..form import Array, Form, Run, Setting
from ..operands import load_qkv

torch.set_grad_enabled(False)


def version(setting: Setting) -> str:
    return f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"


def tensors(work: Attention, setting: Setting, folded: bool) -> tuple[torch.Tensor, ...]:
    """Folded, the query heads of a group are the rows of one head, which reads its keys once."""
    dtype = torch.bfloat16 if work.element == "bf16" else torch.float32
    q, k, v = (torch.from_numpy(array).view(dtype)[None] for array in load_qkv(work, setting.inputs))
    return q.reshape(1, work.kv_heads, work.group, work.dim) if folded else q, k, v


def output(work: Attention, out: torch.Tensor) -> Array:
    return out.reshape(work.heads, work.queries, -1)[..., -work.value_dim :].float().numpy()


def attention(work: Attention, setting: Setting, folded: bool, whole_latent: bool = False) -> Run:
    q, k, v = tensors(work, setting, folded)
    arguments = (q, k, k if whole_latent else v)
    options = {"is_causal": not work.is_decode, "enable_gqa": q.shape[1] != k.shape[1]}
    options = {name: value for name, value in options.items() if value}
    choose_kernel = partial(torch._fused_sdp_choice, *arguments, **options)
    return Run(
        partial(torch.nn.functional.scaled_dot_product_attention, *arguments, **options),
        partial(output, work),
        empty_call=choose_kernel,
        note="falls back to unfused" if choose_kernel() == int(torch.nn.attention.SDPBackend.MATH) else "",
    )


def forms(work: Attention, setting: Setting) -> Iterator[Form]:
    build = partial(attention, work, setting)
    if work.latent_values:  # the fused kernel wants values as wide as the keys
        yield Form("folded, whole latent as values", partial(build, folded=True, whole_latent=True))
    else:
        yield Form("as given", partial(build, folded=False))
    if work.is_decode and work.group > 1:
        yield Form("folded", partial(build, folded=True))

"""The implementations to compare, each as a call on the same tensors, and the check of their outputs."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import torch
from cases import Case
from torch.nn.attention import SDPBackend, sdpa_kernel

Call = Callable[[], torch.Tensor]
Inputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

TORCH_BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16}
POINTERS = ("stream", "q", "k", "v", "out", "lse", "workspace")
SIZES = ("batch", "heads", "kv_heads", "queries", "keys", "dim")


class Arguments(ctypes.Structure):
    """As in attend.cu."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in POINTERS),
        *((name, ctypes.c_int64) for name in ("workspace_bytes", *SIZES)),
    ]


def make_inputs(case: Case) -> Inputs:
    def normal(heads: int, tokens: int) -> torch.Tensor:
        return torch.randn(case.batch, heads, tokens, case.dim, dtype=DTYPES[case.element], device="cuda")

    torch.manual_seed(0)
    k, v = (normal(case.kv_heads, case.keys) for _ in range(2))
    return normal(case.heads, case.queries), k, v


def ours(libraries: Path, case: Case, inputs: Inputs) -> Call:
    attend = ctypes.CDLL(str(libraries.resolve() / f"attend-{case.element}-{case.mask}.so")).attn_attend
    attend.argtypes = [ctypes.POINTER(Arguments)]
    attend.restype = ctypes.c_char_p

    q, k, v = inputs
    out = torch.full_like(q, torch.nan)
    lse = torch.empty(q.shape[:3], dtype=torch.float32, device=q.device)
    tensors = {"q": q, "k": k, "v": v, "out": out, "lse": lse}
    arguments = Arguments(
        stream=torch.cuda.current_stream().cuda_stream,
        **{name: tensor.data_ptr() for name, tensor in tensors.items()},
        **{name: getattr(case, name) for name in SIZES},
    )

    def call() -> torch.Tensor:
        if error := attend(arguments):
            raise RuntimeError(error.decode())
        return tensors["out"]  # by holding `tensors`, this function keeps all of that memory alive

    call()  # without a workspace, it only asks for the size
    tensors["workspace"] = torch.empty(arguments.workspace_bytes, dtype=torch.uint8, device=q.device)
    arguments.workspace = tensors["workspace"].data_ptr()
    return call


def pytorch(backend: str, case: Case, inputs: Inputs) -> Call:
    def call() -> torch.Tensor:
        with sdpa_kernel(TORCH_BACKENDS[backend]):
            return torch.nn.functional.scaled_dot_product_attention(
                *inputs, is_causal=case.causal, enable_gqa=case.heads != case.kv_heads
            )

    return call


def worst_error(case: Case, inputs: Inputs, out: torch.Tensor) -> float:
    """The largest distance of an output row from attention in fp32, over that row's length. NaN stays NaN."""
    q, k, v = inputs
    group = case.heads // case.kv_heads
    future = torch.ones(case.queries, case.keys, dtype=torch.bool, device=q.device).triu(1)
    errors = []
    for batch in range(case.batch):
        for kv_head in range(case.kv_heads):
            heads = slice(kv_head * group, (kv_head + 1) * group)
            logits = q[batch, heads].float() @ k[batch, kv_head].float().T * case.dim**-0.5
            if case.causal:
                logits.masked_fill_(future, -torch.inf)
            expected = logits.softmax(-1) @ v[batch, kv_head].float()
            errors.append(((out[batch, heads].float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
    return float(torch.stack(errors).max())


def tolerance(case: Case) -> float:
    """Rounding the weights and the output costs at most half an epsilon each, and far less on average."""
    return float(torch.finfo(DTYPES[case.element]).eps)

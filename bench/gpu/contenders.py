"""The implementations to compare, each as a call on the same tensors, and the check of their outputs."""

import ctypes
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from cases import Case
from torch.nn.attention import SDPBackend, sdpa_kernel

Call = Callable[[], torch.Tensor]
Inputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]

TORCH_BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16}
POINTERS = ("stream", "q", "k", "v", "out", "lse", "grad_out", "grad_q", "grad_k", "grad_v", "workspace")
SIZES = ("batch", "heads", "kv_heads", "queries", "keys", "dim")


class Arguments(ctypes.Structure):
    """As in bridge.hpp."""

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


def with_results(inputs: Inputs) -> dict[str, torch.Tensor]:
    q, k, v = inputs
    lse = torch.empty(q.shape[:3], dtype=torch.float32, device=q.device)
    return {"q": q, "k": k, "v": v, "out": torch.full_like(q, torch.nan), "lse": lse}


def bind(libraries: Path, operation: str, case: Case, tensors: dict[str, torch.Tensor]) -> Call:
    """One of attn's operations on these tensors, with a workspace of its own. The call returns `out`."""
    library = ctypes.CDLL(str(libraries.resolve() / f"{operation}-{case.element}-{case.mask}.so"))
    function = library[f"attn_{operation}"]
    function.argtypes = [ctypes.POINTER(Arguments)]
    function.restype = ctypes.c_char_p

    held = dict(tensors)
    arguments = Arguments(
        stream=torch.cuda.current_stream().cuda_stream,
        **{name: tensor.data_ptr() for name, tensor in held.items()},
        **{name: getattr(case, name) for name in SIZES},
    )

    def call() -> torch.Tensor:
        if error := function(arguments):
            raise RuntimeError(error.decode())
        return held["out"]  # by naming `held`, this function keeps all of that memory alive

    call()  # without a workspace, it only asks for the size
    held["workspace"] = torch.empty(arguments.workspace_bytes, dtype=torch.uint8, device=held["q"].device)
    arguments.workspace = held["workspace"].data_ptr()
    return call


def ours(libraries: Path, case: Case, inputs: Inputs) -> Call:
    return bind(libraries, "attend", case, with_results(inputs))


def pytorch(backend: str, case: Case, inputs: Inputs) -> Call:
    def call() -> torch.Tensor:
        with sdpa_kernel(TORCH_BACKENDS[backend]):
            return torch.nn.functional.scaled_dot_product_attention(
                *inputs, is_causal=case.causal, enable_gqa=case.heads != case.kv_heads
            )

    return call


def groups(case: Case) -> Iterator[tuple[tuple[int, slice], ...]]:
    """For each KV head of each sequence, the indices of its part of q, of k and of v."""
    group = case.heads // case.kv_heads
    for batch in range(case.batch):
        for head in range(case.kv_heads):
            keys = (batch, slice(head, head + 1))
            yield (batch, slice(head * group, (head + 1) * group)), keys, keys


def plain_attention(case: Case, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    logits = q @ k.mT * case.dim**-0.5
    if case.causal:
        future = torch.ones(case.queries, case.keys, dtype=torch.bool, device=q.device).triu(1)
        logits.masked_fill_(future, -torch.inf)
    return logits.softmax(-1) @ v


def worst_error(case: Case, inputs: Inputs, out: torch.Tensor) -> float:
    """The largest distance of an output row from attention in fp32, over that row's length. NaN stays NaN."""
    errors = []
    for parts in groups(case):
        expected = plain_attention(case, *(x[part].float() for x, part in zip(inputs, parts, strict=True)))
        errors.append(((out[parts[0]].float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
    return float(torch.stack(errors).max())


def tolerance(case: Case) -> float:
    """Rounding the weights and the output costs at most half an epsilon each, and far less on average."""
    return float(torch.finfo(DTYPES[case.element]).eps)

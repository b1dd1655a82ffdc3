"""The backward passes to compare, each as a call on the same tensors, and the check of their gradients."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import contenders
import torch
from cases import Case
from contenders import Inputs

Call = Callable[[], Sequence[torch.Tensor]]


def ours(libraries: Path, case: Case, inputs: Inputs, grad_out: torch.Tensor) -> Call:
    tensors = contenders.with_results(inputs)
    contenders.bind(libraries, "attend", case, tensors)()
    grads = {f"grad_{name}": torch.full_like(tensors[name], torch.nan) for name in "qkv"}
    backward = contenders.bind(libraries, "backward", case, tensors | grads | {"grad_out": grad_out})

    def call() -> Sequence[torch.Tensor]:
        backward()
        return list(grads.values())

    return call


def pytorch(backend: str, case: Case, inputs: Inputs, grad_out: torch.Tensor) -> Call:
    """Only the first call runs the forward pass."""
    q, k, v = (tensor.detach().requires_grad_() for tensor in inputs)
    forward = functools.cache(contenders.pytorch(backend, case, (q, k, v)))
    return lambda: torch.autograd.grad(forward(), (q, k, v), grad_out, retain_graph=True)


def worst_error(case: Case, inputs: Inputs, grad_out: torch.Tensor, grads: Sequence[torch.Tensor]) -> float:
    """The largest distance of a group's gradient from autograd's in fp32, over its length. NaN stays NaN."""
    errors = []
    for parts in contenders.groups(case):
        q, k, v = (tensor[part].float().requires_grad_() for tensor, part in zip(inputs, parts, strict=True))
        out = contenders.plain_attention(case, q, k, v)
        expected = torch.autograd.grad(out, (q, k, v), grad_out[parts[0]].float())
        for grad, part, right in zip(grads, parts, expected, strict=True):
            errors.append((grad[part].float() - right).norm() / right.norm())
    return float(torch.stack(errors).max())

"""Checks NumPy arrays and torch tensors on their way in, and makes results of the same kind."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol, TypeVar

import numpy as np


class Array(Protocol):
    """A NumPy array or a CPU torch tensor."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


ArrayT = TypeVar("ArrayT", bound=Array)
Integers = Sequence[int] | Sequence[Sequence[int]] | Array

FLOATS = ("float32", "bfloat16", "float16", "float64")


def is_torch(x: object) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def dtype_of(x: Array) -> str:
    return _name_of(x.dtype)


@cache
def _name_of(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def real_of(x: Array) -> str:
    """The type of sums over `x`, such as `lse`."""
    return "float64" if dtype_of(x) == "float64" else "float32"


def borrowed(name: str, x: Any, dtypes: Sequence[str] = FLOATS, axes: Sequence[str] | None = None) -> Any:
    """The same memory, fit for the extension module. `axes` names those that it must have."""
    if is_torch(x):
        x = _plain_tensor(name, x)
    elif not isinstance(x, np.ndarray):
        raise TypeError(f"{name} is a {type(x).__name__}; expected a NumPy array or a torch tensor")
    if dtype_of(x) not in dtypes:
        raise TypeError(f"{name} has dtype {dtype_of(x)}; expected {' or '.join(dtypes)}")
    if x.ndim != len(axes) if axes else not 1 <= x.ndim <= 4:
        expected = f"[{', '.join(axes)}]" if axes else "1 to 4 axes"
        raise ValueError(f"{name} has shape {list(x.shape)}; expected {expected}")
    if isinstance(x, np.ndarray) and not x.flags.aligned:
        raise ValueError(f"{name} lies at unaligned addresses; expected aligned ones, as in a copy of it")
    return x


def _plain_tensor(name: str, x: Any) -> Any:
    if not x.is_cpu:
        raise ValueError(f"{name} is on {x.device}; expected the CPU, since no other device is taken yet")
    torch = sys.modules["torch"]
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"{name} is a {type(x).__name__}; expected a tensor with memory of its own")
    if x.is_nested or x.layout != torch.strided:
        raise TypeError(f"{name} is a nested or sparse tensor; expected a dense one")
    x = x.detach() if x.requires_grad else x
    return x.resolve_neg() if x.is_neg() else x


def refuse_graph(operation: str, remedy: str, *arrays: object) -> None:
    """A result without a graph would silently stop a model's gradients."""
    if any(getattr(x, "requires_grad", False) for x in arrays) and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{operation}: a tensor requires a gradient, which this call would not record; "
            f"expected detached tensors, torch.no_grad(), or {remedy}"
        )


def as_dtype(x: Any, dtype: str) -> Any:
    """Copies only if the type differs."""
    return x.to(getattr(sys.modules["torch"], dtype)) if is_torch(x) else x.astype(dtype, copy=False)


def numbers(name: str, x: Any, dtype: str = "float64") -> Any:
    """A NumPy copy of a small table, from an array or nested lists."""
    if is_torch(x):
        x = _plain_tensor(name, x)
        x = (x.double() if x.is_floating_point() else x).clone().numpy()
    table = np.asarray(x)
    is_integral = dtype.startswith("int")
    if table.size > 0 and table.dtype.kind not in ("biu" if is_integral else "biuf"):
        raise TypeError(
            f"{name} has dtype {table.dtype}; expected {'integers' if is_integral else 'numbers'}"
        )
    if not 1 <= table.ndim <= 4:
        raise ValueError(f"{name} has shape {list(table.shape)}; expected 1 to 4 axes")
    copy = table.astype(dtype)
    if is_integral and not np.array_equal(copy, table):
        raise ValueError(f"{name} holds {table.min()} to {table.max()}; expected numbers that fit {dtype}")
    return copy


def rows_of(name: str, x: Any) -> list[list[int]]:
    """One row of integers or several, which may differ in length."""
    is_ragged = isinstance(x, Sequence) and len(x) > 0 and not np.isscalar(x[0]) and np.ndim(x[0]) > 0
    tables = [numbers(name, row, "int64") for row in (x if is_ragged else [x])]
    if any(table.ndim > (1 if is_ragged else 2) for table in tables):
        raise ValueError(f"{name} has more than two axes; expected one row, or one per sequence")
    return [row for table in tables for row in np.atleast_2d(table).tolist()]


def empty(kind: Any, shape: Sequence[int], dtype: str) -> Any:
    if is_torch(kind):
        return kind.new_empty(tuple(shape), dtype=getattr(sys.modules["torch"], dtype))
    return np.empty(tuple(shape), dtype)


def empty_as(x: Any, dim: int) -> Any:
    """With `dim` channels. As in PyTorch, a token-major tensor gets a token-major result."""
    if is_torch(x) and x.shape[3] == dim and x.stride(3) == 1:
        return sys.modules["torch"].empty_like(x)
    return empty(x, (*x.shape[:3], dim), dtype_of(x))


def as_kind(kind: Any, result: Any) -> Any:
    """A NumPy result of the extension module, as a tensor if `kind` is one."""
    if not is_torch(kind):
        return result
    torch = sys.modules["torch"]
    tensor = torch.from_numpy(result)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor

"""Composable fused attention for NumPy arrays and CPU torch tensors. CUDA tensors are not taken yet."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from attn import _core, mask, position, score, select
from attn._attention import Gradients, Result, attend, backward, key_mass, weights
from attn._encoding import add_positions, encode
from attn._settings import Cpu, Reference
from attn._spec import Spec, spec

__all__ = [
    "Cpu",
    "Gradients",
    "Reference",
    "Result",
    "Spec",
    "add_positions",
    "attend",
    "backward",
    "encode",
    "key_mass",
    "mask",
    "position",
    "score",
    "select",
    "spec",
    "weights",
]
__version__ = _core.version

if TYPE_CHECKING:
    from attn import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """Imports `attn.torch`, and with it PyTorch, on first use."""
        if name == "torch":
            return importlib.import_module("attn.torch")
        raise AttributeError(f"module 'attn' has no attribute {name!r}")

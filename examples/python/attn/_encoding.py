"""Position encoders outside attention."""

from numbers import Integral

from attn import _core
from attn._arrays import (
    Array,
    ArrayT,
    Integers,
    as_dtype,
    as_kind,
    borrowed,
    dtype_of,
    numbers,
    real_of,
    refuse_graph,
)
from attn._attention import AXES
from attn._policy import check_kind
from attn._settings import Cpu, Reference, Settings
from attn.position import Embedding, Rotation


def encode(
    rotation: Rotation, x: ArrayT, positions: int | Integers = 0, *, backend: Cpu | Reference | None = None
) -> ArrayT:
    """A rotated copy of [batch, heads, tokens, dim]. `positions` is the first token's, or a table of all."""
    check_kind("encode: rotation", rotation, Rotation, "one such as position.Rope(...)")
    refuse_graph("encode", "the rotation in a spec for attn.torch.attend", x)
    x = borrowed("encode: x", x, axes=AXES)
    settings = _at("encode", x, positions, backend)
    return as_kind(x, _core.encode(rotation._handle(), settings.handle, x))


def add_positions(
    encoder: Embedding, x: ArrayT, positions: int | Integers = 0, *, backend: Cpu | Reference | None = None
) -> ArrayT:
    """Embeddings, [batch, tokens, width], plus the encoder's. `positions` is as for `encode`."""
    check_kind("add_positions: encoder", encoder, Embedding, "one such as position.Sinusoidal()")
    refuse_graph("add_positions", "what it gives for zeros added in torch", x, *vars(encoder).values())
    x = borrowed("add_positions: x", x, axes=("batch", "tokens", "width"))
    settings = _at("add_positions", x, positions, backend)
    return as_dtype(as_kind(x, encoder._add(settings.handle, as_dtype(x, real_of(x)))), dtype_of(x))


def _at(operation: str, x: Array, positions: int | Integers, backend: Cpu | Reference | None) -> Settings:
    if isinstance(positions, int | Integral):
        return Settings(operation, x, {"backend": backend, "k_start": positions})
    table = numbers(f"{operation}: positions", positions, "int32")
    return Settings(operation, x, {"backend": backend, "k_positions": table})

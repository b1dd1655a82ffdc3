"""A case's inputs, which reach every contender through files, and its result in float64."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .cases import Attention
from .form import Array

SAMPLED_QUERIES = 24

# Of a row's relative error. fp32's leaves room for a plain sum over all keys and refuses any 16-bit step;
# bf16's allows for rounding the scores, the weights and the output.
TOLERANCES = {"fp32": 5e-5, "bf16": 2**-6}


def to_bf16(values: Array) -> Array:
    """numpy has no such type, so these are its bits."""
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def widened(values: Array) -> Array:
    return (values.astype(np.uint32) << 16).view(np.float32) if values.dtype == np.uint16 else values


def aligned_empty(shape: tuple[int, ...], dtype: object) -> Array:
    """On a cache line, as each library's own tensors are and numpy's are not."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    block = np.empty(size + 64, np.uint8)
    start = -block.ctypes.data % 64
    return block[start : start + size].view(dtype).reshape(shape)


def aligned_copy(values: Array) -> Array:
    copy = aligned_empty(values.shape, values.dtype)
    copy[...] = values
    return copy


def load(folder: Path, name: str) -> Array:
    return aligned_copy(np.load(folder / f"{name}.npy", mmap_mode="r"))


def load_qkv(work: Attention, folder: Path) -> tuple[Array, Array, Array]:
    """Each is [heads, tokens, dim]."""
    k = load(folder, "k")
    return load(folder, "q"), k, k[..., -work.latent_values :] if work.latent_values else load(folder, "v")


def causal_mask(start: int, end: int, dtype: object) -> Array:
    """To add to the scores of the queries from `start`, on the keys before `end`."""
    mask = aligned_empty((1, end - start, end), dtype)
    mask[..., :start] = 0
    mask[..., start:] = np.triu(np.full((end - start, end - start), -np.inf, dtype), 1)
    return mask


def alibi_slopes(heads: int) -> Array:
    return 2.0 ** (-8 * np.arange(1, heads + 1) / heads)


def document_ids(work: Attention) -> Array:
    return np.repeat(np.arange(len(work.documents)), work.documents)


@dataclass
class Expected:
    values: Array
    rows: Array  # which of an output's they are, along its last axis but one
    tolerance: float

    def error(self, output: Array) -> float:
        """The largest distance of a row, over that row's length. NaN stays NaN."""
        distances = np.linalg.norm(widened(output)[..., self.rows, :] - self.values, axis=-1)
        return float((distances / np.linalg.norm(self.values, axis=-1)).max())


def write_attention(work: Attention, folder: Path) -> Expected:
    random = np.random.default_rng(0)

    def write(name: str, heads: int, tokens: int) -> Array:
        values = random.random((heads, tokens, work.dim), np.float32)
        values -= 0.5
        values *= 12**0.5  # for a variance of 1
        stored = to_bf16(values) if work.element == "bf16" else values
        np.save(folder / f"{name}.npy", stored)
        return widened(stored)

    q, k = write("q", work.heads, work.queries), write("k", work.kv_heads, work.keys)
    v = k[..., -work.latent_values :] if work.latent_values else write("v", work.kv_heads, work.keys)
    rows = np.unique([0, work.queries - 1, *random.integers(work.queries, size=SAMPLED_QUERIES)])
    return Expected(attend(work, q[:, rows], k, v, rows), rows, TOLERANCES[work.element])


def attend(work: Attention, q: Array, k: Array, v: Array, rows: Array) -> Array:
    positions = rows + work.keys - work.queries
    distance = positions[:, None] - np.arange(work.keys)
    visible = (distance >= 0) & (distance < (work.window or work.keys))
    if work.documents:
        visible &= document_ids(work)[positions, None] == document_ids(work)
    out = []
    for kv_head in range(work.kv_heads):
        heads = slice(kv_head * work.group, (kv_head + 1) * work.group)
        scores = q[heads].reshape(-1, work.dim) @ k[kv_head].astype(np.float64).T * work.dim**-0.5
        scores = scores.reshape(work.group, *distance.shape)
        if work.alibi:
            scores -= alibi_slopes(work.heads)[heads, None, None] * distance
        scores = np.where(visible, scores, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True)).reshape(-1, work.keys)
        out.append(weights @ v[kv_head].astype(np.float64) / weights.sum(-1, keepdims=True))
    return np.stack(out).reshape(work.heads, len(rows), work.value_dim)

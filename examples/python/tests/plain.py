"""Attention in NumPy and float64, straight from its definition, and inputs for it."""

import numpy as np


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def qkv(queries, keys, dtype=np.float32):
    """Two sequences, and four query heads on two KV heads."""
    return (
        normal(2, 4, queries, 16, seed=1, dtype=dtype),
        normal(2, 2, keys, 16, seed=2, dtype=dtype),
        normal(2, 2, keys, 8, seed=3, dtype=dtype),
    )


def positions(queries, keys):
    """A column of the queries' default positions, and a row of the keys'."""
    return np.arange(keys - queries, keys)[:, None], np.arange(keys)[None, :]


def logits(q, k):
    k = np.repeat(k.astype(np.float64), q.shape[1] // k.shape[1], axis=1)
    return q.astype(np.float64) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])


def softmax(scores, visible=True, sinks=-np.inf):
    """The weights and the lse."""
    powers = np.where(visible, np.exp(scores), 0)
    total = powers.sum(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        total = np.where(total > 0, total + np.exp(np.reshape(sinks, (-1, 1))), 0)
        return np.nan_to_num(powers / total[..., None]), np.log(total)


def weighted(weights, v):
    return weights @ np.repeat(v.astype(np.float64), weights.shape[1] // v.shape[1], axis=1)


def rotated(x, angles, interleaved=False, factor=1.0):
    """`angles` broadcasts to [batch, heads, tokens, pairs]."""
    pairs = angles.shape[-1]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    turned = x.astype(np.float64)
    points = (turned[..., first] + 1j * turned[..., second]) * np.exp(1j * angles) * factor
    turned[..., first], turned[..., second] = points.real, points.imag
    return turned


def frequencies(dim, base=10000.0):
    return base ** (-np.arange(0, dim, 2) / dim)


def check(result, v, scores, visible=True, sinks=-np.inf):
    weights, lse = softmax(scores, visible, sinks)
    tolerance = 1e-6 if v.dtype == np.float64 else 2e-5  # caps and T5's table are floats in both
    np.testing.assert_allclose(result.out, weighted(weights, v), atol=tolerance, rtol=0)
    np.testing.assert_allclose(result.lse, lse, atol=tolerance, rtol=0)


def slope(loss, x, direction):
    """The derivative of `loss(x)` along a direction, by central differences."""
    step = 1e-4
    return (loss(x + step * direction) - loss(x - step * direction)) / (2 * step)

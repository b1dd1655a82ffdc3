"""Writes tests/fixtures/gradients.inc: PyTorch's gradients in double, and the errors of its fused attention.

Usage: python tests/scripts/make_gradient_fixtures.py (needs torch and transformers)

The inputs are not stored. `portable` in tests/support/torch_gradients.hpp makes the same numbers.
"""

import math
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.t5.modeling_t5 import T5Attention


def mixed(*counters: int) -> int:
    state = 0
    for counter in counters:
        state = (state + counter + 0x9E3779B97F4A7C15) % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return state


def portable(seed: int, *shape: int) -> Tensor:
    """Sums of four 16-bit draws: bell-shaped, with a spread of 1.15, and exact in fp32."""
    draws = [mixed(seed, i) for i in range(math.prod(shape))]
    sums = [sum(draw >> shift & 0xFFFF for shift in (0, 16, 32, 48)) for draw in draws]
    return (torch.tensor(sums, dtype=torch.float64) / 2**15 - 4).reshape(shape)


def rotated(x: Tensor, positions: Tensor) -> Tensor:
    """RoPE on the first 4 channels, with a base of 100."""
    angles = positions[:, None] * torch.tensor([1.0, 0.1], dtype=torch.float64)
    a, b, rest = x[..., :2], x[..., 2:4], x[..., 4:]
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos(), rest], -1)


def every_policy() -> dict[str, Tensor]:
    """RoPE, a cap of 2, a bias, T5, a window of 4, sinks and dropout, on 4 heads that share 2."""
    shapes = {
        "Q": (2, 4, 3, 5),
        "K": (2, 2, 6, 5),
        "V": (2, 2, 6, 2),
        "Bias": (4, 1, 6),
        "T5Table": (4, 4),
        "Sinks": (4,),
    }
    leaves = {
        name: portable(seed, *shape).requires_grad_() for seed, (name, shape) in enumerate(shapes.items(), 1)
    }
    q, k, v, bias, table, sinks = leaves.values()
    q_pos, k_pos = torch.arange(3, 6), torch.arange(6)
    distance = q_pos[:, None] - k_pos
    buckets = T5Attention._relative_position_bucket(
        -distance, bidirectional=False, num_buckets=4, max_distance=4
    )
    logits = rotated(q, q_pos) @ rotated(k, k_pos).repeat_interleave(2, 1).mT / math.sqrt(5)
    logits = 2 * torch.tanh(logits / 2) + bias + table[buckets].permute(2, 0, 1)
    logits = logits.masked_fill((distance < 0) | (distance >= 4), -math.inf)
    logits = torch.cat([logits, sinks[:, None, None].expand(2, 4, 3, 1)], -1)
    sites = torch.cartesian_prod(torch.arange(2), torch.arange(4), q_pos, k_pos).tolist()
    kept = torch.tensor([(mixed(9, *site) >> 40) / 2**24 >= 0.25 for site in sites]).reshape(2, 4, 3, 6)
    out = (logits.softmax(-1)[..., :-1] * kept / 0.75) @ v.repeat_interleave(2, 1)
    loss = (out * portable(7, 2, 4, 3, 2)).sum() + (logits.logsumexp(-1) * portable(8, 2, 4, 3)).sum()
    return {"Out": out, **dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True))}


def errors(
    dtype: torch.dtype, heads: int, kv_heads: int, queries: int, keys: int, dim: int, gain: int
) -> list[float]:
    """The root mean square error, then the largest, of each of the three gradients under a causal mask."""
    q = gain * portable(1, 1, heads, queries, dim)
    k, v = (portable(seed, 1, kv_heads, keys, dim) for seed in (2, 3))
    grad_out = portable(4, 1, heads, queries, dim).to(dtype)
    mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)

    def gradients(precision: torch.dtype) -> tuple[Tensor, ...]:
        leaves = [x.to(dtype).to(precision).requires_grad_() for x in (q, k, v)]
        out = scaled_dot_product_attention(leaves[0], leaves[1], leaves[2], attn_mask=mask, enable_gqa=True)
        return torch.autograd.grad(out, leaves, grad_out.to(precision))

    gaps = [
        own.double() - exact for own, exact in zip(gradients(dtype), gradients(torch.float64), strict=True)
    ]
    return [gap.square().mean().sqrt().item() for gap in gaps] + [gap.abs().max().item() for gap in gaps]


# Heads, KV heads, queries, keys, dim, and a gain on q. The third case has empty rows.
CASES = [(4, 2, 130, 130, 64, 1), (2, 1, 40, 300, 128, 4), (2, 2, 100, 70, 24, 1), (2, 1, 600, 600, 64, 1)]


def main() -> None:
    lines = [f"// Written by tests/scripts/make_gradient_fixtures.py, with PyTorch {torch.__version__}."]
    for name, values in every_policy().items():
        lines.append(f"inline constexpr double kAutograd{name}[] = {{")
        lines += [
            "    " + " ".join(f"{x!r}," for x in row) for row in values.reshape(-1, values.shape[-1]).tolist()
        ]
        lines.append("};")
    for name, dtype in {"Float": torch.float32, "Bf16": torch.bfloat16, "F16": torch.float16}.items():
        lines.append(f"inline constexpr TorchErrors kTorchErrors{name}[] = {{")
        for case in CASES:
            found = [f"{error:.3e}" for error in errors(dtype, *case)]
            sizes, typical, largest = (", ".join(part) for part in (map(str, case), found[:3], found[3:]))
            lines.append(f"    {{{sizes}, {{{typical}}}, {{{largest}}}}},")
        lines.append("};")
    (Path(__file__).parents[1] / "fixtures" / "gradients.inc").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

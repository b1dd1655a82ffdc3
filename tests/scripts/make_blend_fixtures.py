"""Writes tests/fixtures/blend: CacheBlend in PyTorch, on two tiny checkpoints and on the default model.

    python tests/scripts/make_blend_fixtures.py

Needs torch and transformers. Chunks come from transformers' own caches, and their keys are turned by the
distance that they move. Each file holds `ids`, the `sizes` of the chunks, the `recomputed` positions and the
question's `logits` at the first 320 columns.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM
from transformers.models.llama.modeling_llama import rotate_half

MODELS = Path(__file__).resolve().parents[1] / "fixtures" / "models"
LEAD = [1]
SHARE = 0.25
CHECK_LAYER = 1
COLUMNS = 320

Rows = list[list[torch.Tensor]]


def turned(model: Any, x: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
    angles = (by[:, None] * model.model.rotary_emb.inv_freq.double()).repeat(1, 2)
    return x * angles.cos() + rotate_half(x) * angles.sin()


def joined_caches(model: Any, chunks: list[list[int]], question: int) -> Rows:
    """Each layer's keys and values, [kv_heads, tokens, dim], with zeros for the question."""
    parts: list[Rows] = []
    start = 0
    for chunk in chunks:
        lead = LEAD if start > 0 else []
        cache = model(torch.tensor([lead + chunk]), use_cache=True).past_key_values
        distance = torch.full((len(chunk),), start - len(lead))
        parts.append(
            [
                [turned(model, c.keys[0, :, len(lead) :], distance), c.values[0, :, len(lead) :]]
                for c in cache.layers
            ]
        )
        start += len(chunk)
    return [
        [
            torch.nn.functional.pad(torch.cat(side, 1), (0, 0, 0, question))
            for side in zip(*layer, strict=True)
        ]
        for layer in zip(*parts, strict=True)
    ]


def blend(model: Any, ids: list[int], sizes: list[int]) -> dict[str, torch.Tensor]:
    cached = sum(sizes)
    starts = [sum(sizes[:i]) for i in range(len(sizes) + 1)]
    caches = joined_caches(model, [ids[a:b] for a, b in pairwise(starts)], len(ids) - cached)
    x = model.model.embed_tokens(torch.tensor(ids))
    positions = torch.arange(len(ids))
    for index, (layer, (keys, values)) in enumerate(zip(model.model.layers, caches, strict=True)):
        attention, normal = layer.self_attn, layer.input_layernorm(x)
        q, k, v = (
            project(normal).unflatten(1, (-1, attention.head_dim)).transpose(0, 1)
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        deviation = (v - values[:, positions]).square().sum((0, 2))
        keys[:, positions], values[:, positions] = turned(model, k, positions), v
        if index == CHECK_LAYER:
            picked = deviation[:cached].topk(int(SHARE * cached)).indices.sort().values
            positions = torch.cat([picked, positions[cached:]])
            x, q = x[positions], q[:, positions]
        visible = torch.arange(len(ids)) <= positions[:, None]
        out = torch.nn.functional.scaled_dot_product_attention(
            turned(model, q, positions), keys, values, visible, enable_gqa=True
        )
        x = x + attention.o_proj(out.transpose(0, 1).flatten(1))
        x = x + layer.mlp(layer.post_attention_layernorm(x))
    is_question = positions >= cached
    return {
        "ids": torch.tensor(ids),
        "sizes": torch.tensor(sizes),
        "recomputed": positions[~is_question],
        "logits": model.lm_head(model.model.norm(x[is_question]))[:, :COLUMNS],
    }


def write(source: str | Path, answers: Path, target: Path, sizes: list[int], question: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float64)
    ids = [int(i) for i in load_file(answers)["ids"][: sum(sizes) + question]]
    with torch.no_grad():
        save_file({name: t.float().contiguous() for name, t in blend(model, ids, sizes).items()}, target)


def main() -> None:
    for name in ("llama", "smollm2"):
        folder = MODELS / name
        write(
            folder,
            folder / "expected.safetensors",
            MODELS.parent / "blend" / f"{name}.safetensors",
            [11, 14, 10],
            5,
        )
    real = MODELS / "real" / "smollm2.safetensors"
    write(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        real,
        MODELS.parent / "blend" / "real.safetensors",
        [40, 50, 38],
        5,
    )


if __name__ == "__main__":
    main()

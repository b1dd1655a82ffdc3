"""Writes tests/fixtures/kvpress: small queries, keys and values, and the tokens that kvpress keeps of them.

    python tests/scripts/make_kvpress_fixtures.py

Needs kvpress 0.5.5. inputs.safetensors holds each layer's unrotated q, k and v. kept.json gives, for each
press, budget and layer, a line for each sequence's KV heads, in which # is a token that was kept.
"""

import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import kvpress
import torch
from safetensors.torch import save_file
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama as llama

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "kvpress"
LAYERS, BATCH, HEADS, KV_HEADS, TOKENS, DIM = 3, 2, 4, 2, 64, 8
BUDGETS = (24, 40)
WINDOW, BLOCK = 4, 8
CONFIG = LlamaConfig(
    hidden_size=HEADS * DIM,
    num_attention_heads=HEADS,
    num_key_value_heads=KV_HEADS,
    num_hidden_layers=LAYERS,
    rope_parameters={"rope_type": "default", "rope_theta": 10000.0},
    attn_implementation="sdpa",
)


def snapkv(ratio: float) -> Any:
    return kvpress.SnapKVPress(ratio, window_size=WINDOW)


# Each takes the share that is dropped. The presses of a list run one after another.
PRESSES: dict[str, Callable[[float], list[Any]]] = {
    "observed_attention": lambda ratio: [kvpress.ObservedAttentionPress(ratio)],
    "snapkv": lambda ratio: [snapkv(ratio)],
    "knorm": lambda ratio: [kvpress.KnormPress(ratio)],
    "streaming_llm": lambda ratio: [kvpress.StreamingLLMPress(ratio)],
    "tova": lambda ratio: [kvpress.TOVAPress(ratio)],
    "keydiff": lambda ratio: [kvpress.KeyDiffPress(ratio)],
    "expected_attention": lambda ratio: [kvpress.ExpectedAttentionPress(ratio)],
    "pyramidkv": lambda ratio: [kvpress.PyramidKVPress(ratio, window_size=WINDOW, beta=4)],
    "adakv_snapkv": lambda ratio: [kvpress.AdaKVPress(snapkv(ratio))],
    "adakv_knorm": lambda ratio: [kvpress.AdaKVPress(kvpress.KnormPress(ratio), alpha_safeguard=0.5)],
    "adakv_expected_attention": lambda ratio: [kvpress.AdaKVPress(kvpress.ExpectedAttentionPress(ratio))],
    "block_keydiff": lambda ratio: [kvpress.BlockPress(kvpress.KeyDiffPress(ratio), block_size=BLOCK)],
    "knorm_then_keydiff": lambda ratio: [kvpress.KnormPress(ratio), kvpress.KeyDiffPress(0.5)],
}


def inputs(heads: int) -> torch.Tensor:
    """Heads differ in mean and spread, as a model's do, so that they compete unequally."""
    spread = 0.7 + 0.6 * torch.rand(BATCH, heads, 1, 1)
    return (spread * torch.randn(BATCH, heads, TOKENS, DIM) + 0.5 * torch.randn(BATCH, heads, 1, DIM)).half()


def attention_layer(index: int) -> Any:
    """Presses project the queries themselves, so this layer's projection changes nothing."""
    layer = llama.LlamaAttention(CONFIG, index)
    layer.q_proj = torch.nn.Identity()
    layer.rotary_emb = llama.LlamaRotaryEmbedding(CONFIG)
    layer.masked_key_indices = None
    return layer.eval()


def kept(presses: list[Any], index: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> list[str]:
    layer = attention_layer(index)
    cos, sin = layer.rotary_emb(q, torch.arange(TOKENS)[None])
    rotated_q, keys = llama.apply_rotary_pos_emb(q, k, cos, sin)
    causal = torch.full((TOKENS, TOKENS), -torch.inf).triu(1)[None, None]
    _, weights = llama.eager_attention_forward(layer, rotated_q, keys, v, causal, layer.scaling)
    hidden = q.transpose(1, 2).reshape(BATCH, TOKENS, HEADS * DIM)
    values = v
    for press in presses:
        given = weights if isinstance(press, kvpress.ObservedAttentionPress) else None
        keys, values = press.compress(layer, hidden, keys, values, given, {"position_embeddings": (cos, sin)})
    # No two values are equal, so they tell which tokens are left. AdaKVPress masks instead.
    survives = (v[:, :, :, None] == values[:, :, None]).all(-1).any(-1)
    if layer.masked_key_indices is not None:
        survives[layer.masked_key_indices] = False
    return ["".join("#" if token else "." for token in head) for head in survives.reshape(-1, TOKENS)]


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    layers = [{"q": inputs(HEADS), "k": inputs(KV_HEADS), "v": inputs(KV_HEADS)} for _ in range(LAYERS)]

    def by_layer(presses: list[Any], dtype: torch.dtype) -> list[list[str]]:
        return [kept(presses, i, *(x.to(dtype) for x in layer.values())) for i, layer in enumerate(layers)]

    answers: dict[str, dict[int, list[list[str]]]] = {name: {} for name in PRESSES}
    for name, make in PRESSES.items():
        for budget in BUDGETS:
            presses = make(1 - budget / TOKENS)
            answers[name][budget] = by_layer(presses, torch.float32)
            if answers[name][budget] != by_layer(presses, torch.float64):
                raise SystemExit(f"{name}: rounding decides a tie at budget {budget}; choose another seed")

    FIXTURES.mkdir(exist_ok=True)
    tensors = {f"{i}.{name}": x for i, layer in enumerate(layers) for name, x in layer.items()}
    save_file(tensors, FIXTURES / "inputs.safetensors")
    document = {"kvpress": version("kvpress"), "kept": answers}
    (FIXTURES / "kept.json").write_text(json.dumps(document, indent=0) + "\n")


if __name__ == "__main__":
    main()

"""Writes tests/fixtures/models/attention: measures of transformers' attention weights.

    python tests/scripts/make_attention_fixtures.py

Needs torch and transformers. Each family's "NAME.entropy" is [layers, heads, tokens], on the ids of its
expected.safetensors. The others are what `attn-lab inspect` reports for examples/sample.txt, as
[layers, heads], and "NAME.map" is the last head's heat map. "errors.METHOD" is what `attn-lab approx` reports
for each layer of the tiny SmolLM2, at the settings in `errors`.
"""

from pathlib import Path
from unittest import mock

import torch
from make_model_fixtures import FIXTURES, REAL_MODELS, ROOT, TINY_MODELS, load, write_floats
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers.models.llama import modeling_llama

TINY_TOKENS = 50
REAL_TOKENS = 512
CELLS = 8
THRESHOLDS = (0.01, 0.001, 0.0001)


def weights_of(source: str | Path, ids: torch.Tensor) -> torch.Tensor:
    """[layers, heads, queries, keys]."""
    return torch.cat(load(source)(ids[None].long(), output_attentions=True).attentions).double()


def entropy(weights: torch.Tensor) -> torch.Tensor:
    return torch.special.entr(weights).sum(-1)


def figures(weights: torch.Tensor) -> dict[str, torch.Tensor]:
    tokens = weights.shape[-1]
    distance = torch.arange(tokens)[:, None] - torch.arange(tokens)
    bucket = weights[..., (distance >= 4) & (distance < 8)]
    found = {
        "entropy": entropy(weights).mean(-1),
        "mean_distance": (weights * distance).sum(-1).mean(-1),
        "first_token": weights[..., 0].mean(-1),
        "own_token": weights[..., distance == 0].sum(-1) / tokens,
        "previous_token": weights[..., distance == 1].sum(-1) / tokens,
        "mass_4_to_7": bucket.sum(-1) / tokens,
        "weight_4_to_7": bucket.mean(-1),
    }
    for threshold in THRESHOLDS:
        below = (weights < threshold).double()
        found[f"sparsity_{threshold}"] = below.mean((-2, -1))
        found[f"allowed_sparsity_{threshold}"] = below[..., distance >= 0].mean(-1)
    return found


def heat_map(weights: torch.Tensor) -> torch.Tensor:
    """The weight that a cell's queries give to its keys together, on average."""
    tokens = weights.shape[-1]
    members = torch.nn.functional.one_hot(torch.arange(tokens) * CELLS // tokens).double()
    return members.T @ weights @ members / members.sum(0)[:, None]


def errors(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> dict[str, torch.Tensor]:
    """Of one layer's rotated [heads, tokens, dim], with 4 keys, 2 regions of 8 and 10 mixtures."""
    tokens, dim = q.shape[1:]
    position = torch.arange(tokens)
    causal = position[:, None] >= position
    unmasked = q @ k.mT / dim**0.5
    logits = unmasked.masked_fill(~causal, -torch.inf)

    def best(scores: torch.Tensor, count: int) -> torch.Tensor:
        return scores >= scores.topk(count).values[..., -1:]

    def only(kept: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return scores.masked_fill(~kept, -torch.inf)

    regions = torch.nn.functional.one_hot(position // 8).double()
    region_scores = ((unmasked * causal) @ regions / (causal.double() @ regions)).nan_to_num(-torch.inf)
    coarse = only(best(region_scores, 2)[..., position // 8], logits)
    products = (torch.nn.functional.elu(q) + 1) @ (torch.nn.functional.elu(k) + 1).mT * causal
    weights = {
        "topk": only(best(logits, 4), logits).softmax(-1),
        "hierarchical": coarse.softmax(-1),
        "coarse": only(best(coarse, 4), coarse).softmax(-1),
        "linear": products / products.sum(-1, keepdim=True),
    }
    pairs = {name: (own @ v, logits.softmax(-1) @ v) for name, own in weights.items()}
    mixed_k, mixed_v = (x.unflatten(1, (10, -1)).mean(2) for x in (k, v))
    pairs["linformer"] = ((q @ mixed_k.mT / dim**0.5).softmax(-1) @ mixed_v, unmasked.softmax(-1) @ v)
    return {name: (got - exact).norm() / exact.norm() for name, (got, exact) in pairs.items()}


def errors_by_layer(folder: Path, ids: torch.Tensor) -> dict[str, torch.Tensor]:
    attention = modeling_llama.eager_attention_forward
    with mock.patch.object(modeling_llama, "eager_attention_forward", wraps=attention) as spy:
        weights_of(folder, ids)
    layers = []
    for call in spy.call_args_list:
        q, k, v = (x[0].double() for x in call.args[1:4])
        layers.append(errors(q, *(x.repeat_interleave(len(q) // len(k), 0) for x in (k, v))))
    return {f"errors.{name}": torch.stack([layer[name] for layer in layers]) for name in layers[0]}


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    text = (ROOT / "examples" / "sample.txt").read_text(encoding="utf-8")
    families: dict[str, torch.Tensor] = {}
    tiny: dict[str, torch.Tensor] = {}
    real: dict[str, torch.Tensor] = {}
    for name, fixture in TINY_MODELS.items():
        folder = FIXTURES / name
        ids = load_file(folder / "expected.safetensors")["ids"]
        families[f"{name}.entropy"] = entropy(weights_of(folder, ids))
        if fixture.special_tokens:
            encoded = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
            ids = torch.tensor(encoded[:TINY_TOKENS])
            weights = weights_of(folder, ids)
            if name == "smollm2":
                tiny |= errors_by_layer(folder, ids)
            found = figures(weights) | {"map": heat_map(weights[-1, -1])}
            tiny |= {f"{name}.{key}": value for key, value in found.items()}
    for name, hub_name in REAL_MODELS.items():
        ids = load_file(FIXTURES / "real" / f"{name}.safetensors")["ids"][:REAL_TOKENS]
        real |= {f"{name}.{key}": value for key, value in figures(weights_of(hub_name, ids)).items()}
    for name, tensors in {"families": families, "tiny": tiny, "real": real}.items():
        write_floats(FIXTURES / "attention" / f"{name}.safetensors", tensors)


if __name__ == "__main__":
    main()

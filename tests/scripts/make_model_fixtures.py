"""Writes tests/fixtures/models: tiny random checkpoints, and what transformers computes for them.

    python tests/scripts/make_model_fixtures.py tiny
    python tests/scripts/make_model_fixtures.py scaled
    python tests/scripts/make_model_fixtures.py real [--full-logits FOLDER]

Needs torch, transformers and tokenizers. Every expected tensor is F32, token ids included.
"""

import argparse
import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures" / "models"
VOCABULARY = 320
# Below this lead of the best logit over the second, rounding could change a greedy continuation.
SAFE_LEAD = 5e-3
REAL_MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
TOKENIZER_TEXT = (
    "The keeper of the lighthouse wrote down the weather every morning, and then the ships that "
    "had passed in the night. When the winter storms came there was nothing to write about the "
    "ships, so she wrote about the birds that rested on the rail and the things they carried."
)
LLAMA_SIZES: dict[str, Any] = {
    "hidden_size": 32,
    "intermediate_size": 56,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-2,  # large enough to show in the logits
}


@dataclass(frozen=True)
class Tiny:
    """One fixture: how it is configured and stored."""

    model_type: str
    settings: dict[str, Any]
    dtype: torch.dtype = torch.float32
    max_shard_size: str = "1GB"
    special_tokens: tuple[str, ...] = ()  # a tokenizer is written if there are any


TINY_MODELS = {
    "llama": Tiny(
        "llama",
        LLAMA_SIZES
        | {
            "attention_bias": True,
            "mlp_bias": True,
            # The four wavelengths are 6, 20, 63 and 199 tokens: one kept, one on the ramp, two scaled.
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 100.0,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 32,
            },
        },
        max_shard_size="80KB",
    ),
    "smollm2": Tiny(
        "llama",
        LLAMA_SIZES
        | {
            "hidden_size": 36,
            "num_attention_heads": 6,
            "tie_word_embeddings": True,
            "rope_theta": 100000.0,
            "bos_token_id": 1,
            "eos_token_id": 2,
        },
        dtype=torch.bfloat16,
        special_tokens=("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    ),
    "qwen2": Tiny(
        "qwen2",
        LLAMA_SIZES | {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    ),
    "qwen3": Tiny("qwen3", LLAMA_SIZES | {"head_dim": 16, "rope_theta": 1e6}, dtype=torch.float16),
    "mistral": Tiny("mistral", LLAMA_SIZES | {"num_key_value_heads": 1, "sliding_window": 9}),
    "gpt2": Tiny(
        "gpt2",
        {
            "n_embd": 32,
            "n_layer": 3,
            "n_head": 4,
            "n_positions": 512,
            "layer_norm_epsilon": 1e-2,
            "scale_attn_by_inverse_layer_idx": True,
            "bos_token_id": 0,
            "eos_token_id": 0,
        },
        special_tokens=("<|endoftext|>",),
    ),
}

# Changes to the config.json of the "llama" fixture. The text spans two of the lab's chunks, and only its
# second passes the trained length.
SCALED_TOKENS = 700
SCALED_ROWS = [0, 39, 300, 511, 512, 599, 600, 699]
TRAINED = {"original_max_position_embeddings": 600}
SCALINGS: dict[str, dict[str, Any]] = {
    "linear": {"factor": 4.0},
    "dynamic": {"factor": 4.0},
    "yarn": {"factor": 4.0} | TRAINED,
    "longrope": {"factor": 4.0, "short_factor": [1, 1.1, 1.2, 1.3], "long_factor": [1, 2, 3, 5]} | TRAINED,
}


def load(source: str | Path) -> torch.nn.Module:
    model: torch.nn.Module = AutoModelForCausalLM.from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager"
    )
    return model.eval()


def logits_of(model: torch.nn.Module, ids: torch.Tensor) -> torch.Tensor:
    logits: torch.Tensor = model(ids[None], use_cache=False).logits[0]
    return logits.contiguous()


def greedy(model: torch.nn.Module, ids: torch.Tensor, count: int) -> tuple[torch.Tensor, float]:
    """The continuation, made without a cache and past any EOS, and the least lead of a chosen logit."""
    leads = []
    for _ in range(count):
        best = logits_of(model, ids)[-1].topk(2)
        leads.append(float(best.values[0] - best.values[1]))
        ids = torch.cat([ids, best.indices[:1]])
    return ids[-count:], min(leads)


def randomise(model: torch.nn.Module) -> None:
    """Gives attention logits a spread of about 2; at the usual 0.02, attention is almost uniform."""
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):
            parameter.normal_(0.0, 0.2)
        elif parameter.dim() == 1:
            parameter.normal_(1.0, 0.3)
        elif any(part in name for part in ("q_proj", "k_proj", "c_attn")):
            parameter.normal_(0.0, 0.25)
        elif "wpe" in name:
            parameter.normal_(0.0, 1.0)
        elif any(part in name for part in ("embed_tokens", "wte", "lm_head")):
            parameter.normal_(0.0, 0.4)
        else:
            parameter.normal_(0.0, 0.17)


def write_tokenizer(path: Path, special_tokens: tuple[str, ...]) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=list(special_tokens),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TOKENIZER_TEXT], trainer)
    if tokenizer.get_vocab_size() != VOCABULARY:
        raise ValueError(f"the text yields {tokenizer.get_vocab_size()} tokens; expected {VOCABULARY}")
    tokenizer.save(str(path), pretty=False)


def write_floats(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.float().contiguous() for name, tensor in tensors.items()}, path)


def write_tiny(folder: Path, tiny: Tiny, seed: int) -> bool:
    """False if this seed's greedy continuation is a poor test: nearly tied, or stuck on a few tokens."""
    shutil.rmtree(folder, ignore_errors=True)
    config = AutoConfig.for_model(tiny.model_type, vocab_size=VOCABULARY, **tiny.settings)
    model = AutoModelForCausalLM.from_config(config)
    torch.manual_seed(seed)
    randomise(model)
    model.to(tiny.dtype).save_pretrained(folder, max_shard_size=tiny.max_shard_size)
    if tiny.special_tokens:
        write_tokenizer(folder / "tokenizer.json", tiny.special_tokens)

    stored = load(folder)  # so that the expected values come from the rounded weights
    ids = torch.randint(VOCABULARY, (40,))
    continuation, lead = greedy(stored, ids, 12)
    expected = {"ids": ids, "logits": logits_of(stored, ids), "greedy": continuation}
    write_floats(folder / "expected.safetensors", expected)
    return lead >= SAFE_LEAD and len(set(continuation.tolist())) >= 8


def write_scaled() -> None:
    """One pass over a long text under each RoPE scaling, all with the same weights."""
    torch.manual_seed(0)
    ids = torch.randint(VOCABULARY, (SCALED_TOKENS,))
    expected = {"ids": ids, "rows": torch.tensor(SCALED_ROWS)}
    changes = {}
    for name, scaling in SCALINGS.items():
        changes[name] = {
            "max_position_embeddings": 600 if name == "dynamic" else 2400,
            "rope_parameters": {"rope_type": name, "rope_theta": 100.0} | scaling,
        }
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(FIXTURES / "llama", folder, dirs_exist_ok=True)
            file = Path(folder) / "config.json"
            file.write_text(json.dumps(json.loads(file.read_text()) | changes[name]))
            logits = logits_of(load(folder), ids)
        expected[f"{name}.logits"] = logits[SCALED_ROWS]
        expected[f"{name}.losses"] = torch.nn.functional.cross_entropy(logits[:-1], ids[1:], reduction="none")
    write_floats(FIXTURES / "scaled" / "expected.safetensors", expected)
    (FIXTURES / "scaled" / "changes.json").write_text(json.dumps(changes) + "\n")


def write_real(name: str, hub_name: str, full_logits: Path | None) -> None:
    text = (ROOT / "examples" / "sample.txt").read_text(encoding="utf-8")
    tokenizer = AutoTokenizer.from_pretrained(hub_name)
    ids = torch.tensor(tokenizer(text, add_special_tokens=False)["input_ids"][:512])
    model = load(hub_name)
    logits = logits_of(model, ids)
    continuation, lead = greedy(model, ids[:64], 32)
    if lead < SAFE_LEAD:
        raise ValueError(f"{hub_name}: a greedy choice leads by only {lead}; expected {SAFE_LEAD}")
    columns = torch.linspace(0, logits.shape[1] - 1, 64).long()
    expected = {
        "ids": ids,
        "columns": columns,
        "logits": logits[:, columns],
        "top": logits.argmax(dim=1),
        "top_logit": logits.amax(dim=1),
        "lse": logits.double().logsumexp(dim=1),
        "greedy": continuation,
    }
    write_floats(FIXTURES / "real" / f"{name}.safetensors", expected)
    if full_logits is not None:
        write_floats(full_logits / f"{name}.safetensors", {"ids": ids, "logits": logits})


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the model fixtures.")
    parser.add_argument("part", choices=["tiny", "scaled", "real"])
    parser.add_argument(
        "--full-logits",
        type=Path,
        metavar="FOLDER",
        help="with real: also write every logit, 100 MB a model, to a folder outside the repository",
    )
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # the order of sums then does not depend on the core count
    if arguments.part == "tiny":
        for name, tiny in TINY_MODELS.items():
            if not any(write_tiny(FIXTURES / name, tiny, seed) for seed in range(50)):
                raise ValueError(f"{name}: no seed gives a varied greedy continuation")
    elif arguments.part == "scaled":
        write_scaled()
    else:
        for name, hub_name in REAL_MODELS.items():
            write_real(name, hub_name, arguments.full_logits)


if __name__ == "__main__":
    main()

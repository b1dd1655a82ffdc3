"""The default model, the tokens that it reads, and its logits in float64."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .cases import Model
from .form import Array, Run, Setting
from .operands import Expected, load

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).resolve().parents[2] / "examples/sample.txt"
TOLERANCE = 1e-4  # of the logits' relative error. A 16-bit cache or activations exceed it


def folder() -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    files = ["config.json", "tokenizer.json", "model.safetensors"]
    cached = [try_to_load_from_cache(NAME, name) for name in files]
    if all(isinstance(path, str) for path in cached):
        return Path(cached[0]).parent
    return Path(snapshot_download(NAME, allow_patterns=files))


def config() -> Any:
    return json.loads((folder() / "config.json").read_text())


def exact_logits(ids: Array, rows: int) -> Array:
    import torch
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    model = AutoModelForCausalLM.from_pretrained(folder(), dtype=torch.float64)
    with torch.inference_mode():
        return (
            model(torch.from_numpy(ids).long()[None], logits_to_keep=rows, use_cache=False).logits[0].numpy()
        )


def write_tokens(work: Model, setting: Setting) -> Expected:
    from tokenizers import Tokenizer

    text = Tokenizer.from_file(str(folder() / "tokenizer.json")).encode(TEXT.read_text(encoding="utf-8"))
    ids = np.resize(np.array(text.ids, np.int32), work.room)
    np.save(setting.inputs / "ids.npy", ids[: work.prompt + work.steps])
    digest = hashlib.sha256(folder().name.encode() + ids.tobytes()).hexdigest()
    saved = setting.cache / f"logits-{digest[:16]}.npy"
    if not saved.exists():
        np.save(saved, exact_logits(ids, work.room - work.prompt + 1))
    return Expected(np.load(saved)[[work.steps]], np.array([0]), TOLERANCE)


@dataclass
class Reader:
    """A model with its cache. Contenders keep theirs, so that decode can start from the prefill's cache."""

    read: Callable[[Array], Array]  # appends tokens, and returns the last one's logits
    rewind: Callable[[int], object]  # keeps the first so many tokens: none, or the prompt
    has_prompt: bool = False

    def run(self, work: Model, setting: Setting) -> Run:
        ids = load(setting.inputs, "ids")
        kept = work.prompt if work.steps else 0
        pieces = np.split(ids[kept:], work.steps or 1)
        if kept and not self.has_prompt:
            self.read(ids[:kept])

        def call() -> Array:
            logits = [self.read(piece) for piece in pieces]
            self.has_prompt = True
            return logits[-1]

        return Run(call, np.atleast_2d, reset=lambda: self.rewind(kept))

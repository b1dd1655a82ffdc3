"""The default model in transformers, with its default attention and cache."""

import functools
from collections.abc import Iterator

import torch
import transformers

from .. import checkpoint
from ..cases import Model
from ..form import Array, Form, Setting

torch.set_grad_enabled(False)
transformers.logging.disable_progress_bar()


def version(setting: Setting) -> str:
    return f"{transformers.__version__}, on PyTorch {torch.__version__}"


@functools.cache
def reader(dtype: torch.dtype) -> checkpoint.Reader:
    network = transformers.AutoModelForCausalLM.from_pretrained(checkpoint.folder(), dtype=dtype)
    for weight in network.parameters():  # out of the mapped file, which has no huge pages
        weight.data = weight.data.clone()
    cache = transformers.DynamicCache(config=network.config)

    def read(ids: Array) -> Array:
        with torch.inference_mode():
            logits = network(torch.from_numpy(ids).long()[None], cache=cache, logits_to_keep=1).logits
            return logits[0].float().numpy()

    def rewind(tokens: int) -> None:
        if extra := cache.get_seq_length() - tokens:
            cache.crop(-extra)

    return checkpoint.Reader(read, rewind)


def forms(work: Model, setting: Setting) -> Iterator[Form]:
    yield Form("fp32", lambda: reader(torch.float32).run(work, setting))
    yield Form("bf16", lambda: reader(torch.bfloat16).run(work, setting), equal=False)

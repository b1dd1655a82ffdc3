"""The default model in llama.cpp, from a GGUF file that this module writes."""

import ctypes
import functools
import logging
from collections.abc import Iterator
from pathlib import Path

import gguf
import llama_cpp as llama
import numpy as np
from gguf import GGMLQuantizationType as Type
from safetensors import deserialize

from .. import checkpoint
from ..cases import Model
from ..form import Array, Form, Setting
from ..operands import widened
from .ggml import version as version


def interleave_pairs(weight: Array, heads: int) -> Array:
    """The checkpoint rotates channels half a head apart, and llama.cpp neighbouring ones."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def write_gguf(path: Path, matrices: Type) -> None:
    config = checkpoint.config()
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, stored in sorted(deserialize((checkpoint.folder() / "model.safetensors").read_bytes())):
        if stored["dtype"] != "BF16":
            raise ValueError(f"the checkpoint's {name} is {stored['dtype']}; expected BF16")
        weight = np.frombuffer(stored["data"], np.uint16).reshape(stored["shape"])
        if heads := rotated.get(name.split(".")[-2]):
            weight = interleave_pairs(weight, heads)
        kind = matrices if weight.ndim == 2 else Type.F32
        weight = widened(weight) if kind == Type.F32 else weight
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(setting: Setting, matrices: Type) -> Path:
    path = setting.cache / f"{checkpoint.folder().name}-{matrices.name}.gguf"
    if not path.exists():
        write_gguf(path.with_suffix(".partial"), matrices)
        path.with_suffix(".partial").rename(path)
    return path


@functools.cache
def reader(setting: Setting, room: int, matrices: Type, cache: Type, flash: bool) -> checkpoint.Reader:
    llama.llama_backend_init()
    loading = llama.llama_model_default_params()
    loading.n_gpu_layers = 0
    loading.load_mode = llama.llama_load_mode_from_str(b"none")  # a mapped file has no huge pages
    weights = llama.llama_model_load_from_file(bytes(gguf_file(setting, matrices)), loading)
    options = llama.llama_context_default_params()
    options.n_ctx = options.n_batch = room
    options.n_threads = options.n_threads_batch = setting.threads
    options.type_k = options.type_v = cache
    options.flash_attn_type = int(flash)
    context = weights and llama.llama_init_from_model(weights, options)
    if not context:
        raise RuntimeError("llama.cpp could not load the model")
    vocabulary = checkpoint.config()["vocab_size"]

    def read(ids: Array) -> Array:
        batch = llama.llama_batch_get_one(ids.ctypes.data_as(ctypes.POINTER(ctypes.c_int32)), len(ids))
        if status := llama.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode's status is {status}")
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (vocabulary,))

    def rewind(tokens: int) -> None:
        llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, tokens, -1)

    return checkpoint.Reader(read, rewind)


def forms(work: Model, setting: Setting) -> Iterator[Form]:
    def form(name: str, matrices: Type, cache: Type, flash: bool = False) -> Form:
        equal = matrices == Type.F32  # BF16 matrices round what they multiply
        return Form(
            name, lambda: reader(setting, work.room, matrices, cache, flash).run(work, setting), equal
        )

    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    yield form("F32, F32 cache", Type.F32, Type.F32)  # flash attention would narrow the cache
    yield form("BF16, F32 cache", Type.BF16, Type.F32)
    yield form("BF16, F16 cache, flash", Type.BF16, Type.F16, flash=True)

"""attn itself, through attend.cpp and decoder.cpp."""

import ctypes
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from .. import checkpoint
from ..cases import Attention, Model
from ..form import Array, Form, Run, Setting
from ..operands import aligned_empty, load_qkv

POINTERS = ("q", "k", "v", "out", "document_lengths")
SIZES = ("heads", "kv_heads", "queries", "keys", "dim", "value_dim")


class Arguments(ctypes.Structure):
    """As in attend.cpp."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in POINTERS),
        *((name, ctypes.c_int64) for name in ("documents", "window", "alibi", "is_bf16", *SIZES, "threads")),
    ]


@cache
def function(setting: Setting, library: str, name: str) -> Any:
    found = ctypes.CDLL(str(setting.libraries / f"peers-{library}.so"))[f"attn_{name}"]
    found.restype = ctypes.c_char_p
    return found


def succeed(error: bytes | None) -> None:
    if error:
        raise RuntimeError(error.decode())


def version(setting: Setting) -> str:
    return str(function(setting, "attend", "build")().decode())


def attention(work: Attention, setting: Setting) -> Run:
    q, k, v = load_qkv(work, setting.inputs)
    out = aligned_empty((work.heads, work.queries, work.value_dim), q.dtype)
    arrays = dict(zip(POINTERS, (q, k, v, out, np.array(work.documents, np.int64)), strict=True))
    arguments = Arguments(
        **{name: array.ctypes.data for name, array in arrays.items()},
        **{name: getattr(work, name) for name in ("window", "alibi", *SIZES)},
        documents=len(work.documents),
        is_bf16=work.element == "bf16",
        threads=setting.threads,
    )
    succeed(function(setting, "attend", "prepare")(ctypes.byref(arguments)))

    def output(error: bytes | None) -> Array:
        succeed(error)
        return arrays["out"]  # by holding `arrays`, this function keeps all of that memory alive

    attend, do_nothing = (function(setting, "attend", name) for name in ("attend", "do_nothing"))
    return Run(attend, output, empty_call=do_nothing)


@cache
def reader(setting: Setting, room: int) -> checkpoint.Reader:
    def call(name: str, *arguments: object) -> None:
        succeed(function(setting, "decoder", name)(*arguments))

    def read(ids: Array) -> Array:
        call("read", ids.ctypes, len(ids), logits.ctypes)
        return logits

    logits = np.empty(checkpoint.config()["vocab_size"], np.float32)
    call("load", bytes(checkpoint.folder()), setting.threads, room)
    return checkpoint.Reader(read, partial(call, "rewind"))


def forms(work: Attention | Model, setting: Setting) -> Iterator[Form]:
    if isinstance(work, Model):
        yield Form("lab::Decoder", lambda: reader(setting, work.room).run(work, setting))
    else:
        yield Form("attend_into", partial(attention, work, setting))

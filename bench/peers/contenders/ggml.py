"""The two graphs by which llama.cpp attends, built on the ggml libraries that llama-cpp-python installs."""

import ctypes
import sys
import weakref
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ..cases import Attention
from ..form import Array, Form, Run, Setting
from ..operands import aligned_copy, causal_mask, load_qkv, widened

TYPES = {np.dtype(np.float32): 0, np.dtype(np.float16): 1, np.dtype(np.uint16): 30}  # the last is bf16
CHUNK = 512  # llama.cpp's own. Each chunk of queries gets the keys up to its end
NODES = 4096


class InitParams(ctypes.Structure):
    _fields_ = [("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool)]


P = c_void_p
SIGNATURES: dict[str, list[Any]] = {  # the result, then the arguments
    "version": [c_char_p],
    "init": [P, InitParams],
    "free": [None, P],
    "new_tensor_3d": [P, P, c_int, c_int64, c_int64, c_int64],
    "view_3d": [P, P, P, c_int64, c_int64, c_int64, c_size_t, c_size_t, c_size_t],
    "flash_attn_ext": [P, P, P, P, P, P, c_float, c_float, c_float],
    "mul_mat": [P, P, P, P],
    "soft_max_ext": [P, P, P, P, c_float, c_float],
    "set_output": [None, P],
    "get_data": [P, P],
    "new_graph_custom": [P, P, c_size_t, c_bool],
    "build_forward_expand": [None, P, P],
    "gallocr_new": [P, P],
    "gallocr_alloc_graph": [c_bool, P, P],
    "gallocr_free": [None, P],
    "backend_cpu_buffer_type": [P],
    "backend_cpu_buffer_from_ptr": [P, P, c_size_t],
    "backend_tensor_alloc": [c_int, P, P, P],
    "backend_cpu_init": [P],
    "backend_cpu_set_n_threads": [None, P, c_int],
    "backend_graph_compute": [c_int, P, P],
    "backend_free": [None, P],
}


@cache
def library() -> ctypes.CDLL:
    folder = Path(str(metadata.distribution("llama-cpp-python").locate_file("llama_cpp/lib")))
    return ctypes.CDLL(str(folder / f"libggml-cpu.{'dylib' if sys.platform == 'darwin' else 'so'}"))


def ggml(name: str, *arguments: object) -> Any:
    function = getattr(library(), f"ggml_{name}")
    function.restype, *function.argtypes = SIGNATURES[name]
    return function(*arguments)


def version(setting: Setting) -> str:
    return f"{ggml('version').decode()}, from llama-cpp-python {metadata.version('llama-cpp-python')}"


class Graph:
    def __init__(self, threads: int) -> None:
        self.context = ggml("init", InitParams(1024 * NODES, None, True))
        self.nodes = ggml("new_graph_custom", self.context, NODES, False)
        self.allocator = ggml("gallocr_new", ggml("backend_cpu_buffer_type"))
        self.backend = ggml("backend_cpu_init")
        ggml("backend_cpu_set_n_threads", self.backend, threads)
        self.arrays: list[Array] = []
        for name, owned in (
            ("free", self.context),
            ("gallocr_free", self.allocator),
            ("backend_free", self.backend),
        ):
            weakref.finalize(self, ggml, name, owned)

    def op(self, name: str, *arguments: object) -> Any:
        return ggml(name, self.context, *arguments)

    def over(self, array: Array) -> Any:
        """A tensor in the memory of an array of three axes, whose rows are contiguous."""
        self.arrays.append(array)
        span = sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
        elements = max(span // array.itemsize + 1, array.size)
        flat = self.op("new_tensor_3d", TYPES[array.dtype], elements, 1, 1)
        start = array.ctypes.data
        ggml(
            "backend_tensor_alloc",
            ggml("backend_cpu_buffer_from_ptr", start, elements * array.itemsize),
            flat,
            start,
        )
        return self.op("view_3d", flat, *array.shape[::-1], array.strides[1], array.strides[0], 0)

    def compute(self) -> None:
        if status := ggml("backend_graph_compute", self.backend, self.nodes):
            raise RuntimeError(f"ggml's status is {status}")


def attention(work: Attention, setting: Setting, flash: bool, folded: bool = False) -> Run:
    q, k, v = load_qkv(work, setting.inputs)
    q = aligned_copy(widened(q))  # it takes queries in fp32 alone
    if folded:
        q = q.reshape(work.kv_heads, work.group, work.dim)
    if not flash:  # as llama.cpp stores them then
        v = aligned_copy(v.transpose(0, 2, 1))
    graph = Graph(setting.threads)
    scale = work.dim**-0.5
    outputs = []
    for start in range(0, q.shape[1], CHUNK):
        rows = q[:, start : start + CHUNK]
        end = work.keys if work.is_decode else start + rows.shape[1]
        mask = None if work.is_decode else graph.over(causal_mask(start, end, np.float16))
        queries, keys = graph.over(rows), graph.over(k[:, :end])
        if flash:
            out = graph.op("flash_attn_ext", queries, keys, graph.over(v[:, :end]), mask, scale, 0, 0)
        else:
            weights = graph.op("soft_max_ext", graph.op("mul_mat", keys, queries), mask, scale, 0)
            out = graph.op("mul_mat", graph.over(v[..., :end]), weights)
        ggml("set_output", out)
        ggml("build_forward_expand", graph.nodes, out)
        outputs.append((out, rows.shape[1::-1] if flash else rows.shape[:2]))
    if not ggml("gallocr_alloc_graph", graph.allocator, graph.nodes):
        raise MemoryError("ggml could not allocate its graph")

    def output(_: object) -> Array:
        parts = [
            np.ctypeslib.as_array(
                ctypes.cast(ggml("get_data", out), ctypes.POINTER(c_float)), (*shape, work.value_dim)
            )
            for out, shape in outputs
        ]
        joined = np.concatenate(parts).transpose(1, 0, 2) if flash else np.concatenate(parts, axis=1)
        return joined.reshape(work.heads, work.queries, work.value_dim)

    return Run(graph.compute, output)


def forms(work: Attention, setting: Setting) -> Iterator[Form]:
    yield Form("flash_attn_ext", partial(attention, work, setting, flash=True))
    yield Form("plain graph", partial(attention, work, setting, flash=False))
    if work.is_decode and work.group > 1:
        yield Form("plain graph, folded", partial(attention, work, setting, flash=False, folded=True))

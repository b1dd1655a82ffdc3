"""ONNX Runtime's GroupQueryAttention. Past and present share their buffers, so no call copies a cache."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from ..cases import Attention
from ..form import Array, Form, Run, Setting
from ..operands import aligned_copy, aligned_empty, load_qkv

ELEMENTS = {"fp32": TensorProto.FLOAT, "bf16": TensorProto.BFLOAT16}
INPUTS = ("query", "key", "value", "past_key", "past_value")
LENGTHS = ("seqlens_k", "total_sequence_length")
OUTPUTS = ("output", "present_key", "present_value")
CHUNK = 512


def version(setting: Setting) -> str:
    return str(onnxruntime.__version__)


def new_session(work: Attention, setting: Setting) -> Any:
    def declared(names: tuple[str, ...], element: int) -> list[Any]:
        return [helper.make_tensor_value_info(name, element, None) for name in names]

    domain, element = "com.microsoft", ELEMENTS[work.element]
    heads = {"num_heads": work.heads, "kv_num_heads": work.kv_heads}
    node = helper.make_node("GroupQueryAttention", INPUTS + LENGTHS, OUTPUTS, domain=domain, **heads)
    inputs = declared(INPUTS, element) + declared(LENGTHS, TensorProto.INT32)
    graph = helper.make_graph([node], "attention", inputs, declared(OUTPUTS, element))
    operators = [helper.make_opsetid("", 21), helper.make_opsetid(domain, 1)]
    model = helper.make_model(graph, opset_imports=operators, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setting.threads
    options.log_severity_level = 4  # errors reach the report
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def attention(work: Attention, setting: Setting, chunk: int) -> Run:
    session = new_session(work, setting)
    q, k, v = load_qkv(work, setting.inputs)
    if work.latent_values:  # it wants values as wide as the keys
        v = k
    first = work.keys - work.queries
    new = [
        aligned_copy(x.transpose(1, 0, 2).reshape(1, work.queries, -1))
        for x in (q, k[:, first:], v[:, first:])
    ]
    out = aligned_empty(new[0].shape, q.dtype)

    def bound(start: int) -> Any:
        end = min(start + chunk, work.queries)
        binding = session.io_binding()
        for names, arrays, bind in ((INPUTS, new, binding.bind_input), (OUTPUTS, [out], binding.bind_output)):
            for name, array in zip(
                names, [*(x[:, start:end] for x in arrays), k[None], v[None]], strict=True
            ):
                bind(name, "cpu", 0, ELEMENTS[work.element], array.shape, array.ctypes.data)
        for name, length in zip(LENGTHS, (first + end - 1, first + end), strict=True):
            binding.bind_cpu_input(name, np.array([length], np.int32))
        return binding

    bindings = [bound(start) for start in range(0, work.queries, chunk)]

    def call() -> tuple[Array, ...]:
        for binding in bindings:
            session.run_with_iobinding(binding)
        return out, k, v, *new  # a binding does not keep its memory alive

    def output(_: object) -> Array:
        return out.reshape(work.queries, work.heads, -1).transpose(1, 0, 2)[..., -work.value_dim :]

    return Run(call, output)


def forms(work: Attention, setting: Setting) -> Iterator[Form]:
    yield Form("one call", partial(attention, work, setting, work.queries))
    if work.queries > CHUNK:
        yield Form(f"chunks of {CHUNK}", partial(attention, work, setting, CHUNK))

"""OpenVINO's ScaledDotProductAttention: alone, and in the graph that it fuses with a cache of its own."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..cases import Attention
from ..form import Array, Form, Run, Setting
from ..operands import causal_mask, load_qkv, to_bf16

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or importing it may report home

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402
from openvino.op.util import Variable, VariableInfo  # noqa: E402

ELEMENTS = {"fp32": ov.Type.f32, "bf16": ov.Type.bf16}
SHORTEST_CHUNK = 256
MOST_CHUNKS = 8  # each has its own copy of the keys
PLUMBING = {"Input", "Output", "Const", "MemoryInput", "MemoryOutput", "Reshape"}


def version(setting: Setting) -> str:
    return str(ov.__version__)


def tensor(work: Attention, array: Array) -> Any:
    made = ov.Tensor(ELEMENTS[work.element], ov.Shape([1, *array.shape]))
    made.data.view(array.dtype)[...] = array
    return made


def compiled(work: Attention, setting: Setting, model: Any) -> Any:
    element = ELEMENTS[work.element]
    options = {
        "INFERENCE_NUM_THREADS": setting.threads,
        "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than it was given
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": element,
        "KV_CACHE_PRECISION": element,  # by default it has 8 bits
    }
    return ov.Core().compile_model(model, "CPU", options)


def new_request(model: Any, inputs: list[Any]) -> Any:
    request = model.create_infer_request()
    for index, given in enumerate(inputs):
        request.set_input_tensor(index, given)
    return request


def nodes_that_run(model: Any) -> str:
    nodes = [node.get_rt_info() for node in model.get_runtime_model().get_ordered_ops()]
    kinds = [(node["layerType"].astype(str), node["runtimePrecision"].astype(str)) for node in nodes]
    return ", ".join(dict.fromkeys(f"{kind} in {kept}" for kind, kept in kinds if kind not in PLUMBING))


def run_of(work: Attention, requests: list[Any]) -> Run:
    def output(_: object) -> Array:
        out = np.concatenate([request.get_output_tensor().data for request in requests], axis=2)
        return (out.view(np.uint16) if work.element == "bf16" else out).reshape(work.heads, work.queries, -1)

    note = nodes_that_run(requests[-1].get_compiled_model())
    return Run(lambda: [request.infer(share_outputs=True) for request in requests], output, note=note)


def stateless_request(work: Attention, setting: Setting, *arrays: Array) -> Any:
    inputs = [tensor(work, array) for array in arrays]
    parameters = [ops.parameter(given.shape, given.element_type) for given in inputs]
    model = ov.Model([ops.scaled_dot_product_attention(*parameters)], parameters)
    return new_request(compiled(work, setting, model), inputs)


def folded(work: Attention, setting: Setting) -> Run:
    q, k, v = load_qkv(work, setting.inputs)
    return run_of(work, [stateless_request(work, setting, q.reshape(work.kv_heads, -1, work.dim), k, v)])


def chunked(work: Attention, setting: Setting) -> Run:
    """The node computes masked pairs too, so each chunk of queries gets only the keys up to its end."""
    q, k, v = load_qkv(work, setting.inputs)
    k, v = (np.repeat(x, work.group, axis=0) for x in (k, v))  # it has no groups
    size = max(SHORTEST_CHUNK, work.queries // MOST_CHUNKS)
    requests = []
    for start in range(0, work.queries, size):
        end = min(start + size, work.queries)
        mask = causal_mask(start, end, np.float32)
        mask = to_bf16(mask) if work.element == "bf16" else mask
        requests.append(stateless_request(work, setting, q[:, start:end], k[:, :end], v[:, :end], mask))
    return run_of(work, requests)


def stateful_model(work: Attention) -> Any:
    """As OpenVINO's exporters write a decoder's attention."""
    element = ELEMENTS[work.element]
    shapes = [(work.heads, work.dim), (work.kv_heads, work.dim), (work.kv_heads, work.value_dim)]
    q, k, v = (ops.parameter([-1, heads, -1, dim], element) for heads, dim in shapes)
    beams = ops.parameter([-1], ov.Type.i32)
    assignments = []

    def cached(name: str, new: Any, dim: int) -> Any:
        info = VariableInfo()
        info.data_shape, info.data_type, info.variable_id = new.get_partial_shape(), element, name
        variable = Variable(info)
        empty = ops.broadcast(ops.constant(0, element), np.array([1, work.kv_heads, 0, dim]))
        past = ops.gather(ops.read_value(empty, variable), beams, np.int32(0))
        present = ops.concat([past, new], 2)
        assignments.append(ops.assign(present, variable))
        if work.group == 1:
            return present
        ones = ops.constant(np.ones((1, 1, work.group, 1, 1), np.float32), element)
        spread = ops.multiply(ops.unsqueeze(present, np.int32(2)), ones)
        return ops.reshape(spread, np.array([0, work.heads, -1, dim]), True)

    keys, values = cached("k", k, work.dim), cached("v", v, work.value_dim)
    out = ops.scaled_dot_product_attention(q, keys, values, causal=not work.is_decode)
    return ov.Model([ops.result(out)], assignments, [q, k, v, beams])


def stateful(work: Attention, setting: Setting) -> Run:
    q, k, v = load_qkv(work, setting.inputs)
    first = work.keys - work.queries
    inputs = [*(tensor(work, x) for x in (q, k[:, first:], v[:, first:])), ov.Tensor(np.zeros(1, np.int32))]
    request = new_request(compiled(work, setting, stateful_model(work)), inputs)
    run = run_of(work, [request])
    if work.is_decode:  # each call then adds a key, which is nothing beside the rest
        for state in request.query_state():
            state.state = tensor(work, {"k": k, "v": v}[state.name][:, :first])
    else:
        run.reset = request.reset_state
    return run


def forms(work: Attention, setting: Setting) -> Iterator[Form]:
    yield Form("stateful", partial(stateful, work, setting))
    if work.is_decode:
        yield Form("stateless, folded", partial(folded, work, setting))
    else:
        yield Form("stateless, chunks", partial(chunked, work, setting))

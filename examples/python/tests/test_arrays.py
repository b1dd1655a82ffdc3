"""How arrays and options get in: strides, types, threads and errors."""

import sys
import threading
import tracemalloc

import numpy as np
import plain
import pytest

import attn
from attn import mask, position, score

CAUSAL = attn.spec().mask(mask.Causal())
Q, K, V = plain.qkv(40, 50)

LAYOUTS = {
    "token-major": lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2),
    "column-major": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1, ::-1].copy()[::-1, :, ::-1, ::-1],
    "gapped": lambda x: np.repeat(x, 2, axis=3)[..., ::2],
    "broadcast": lambda x: np.broadcast_to(x[:1, :, :, :1], x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_work(layout):
    q, k, v, grad = (LAYOUTS[layout](x) for x in (Q, K, V, plain.normal(2, 4, 40, 8)))
    result = attn.attend(CAUSAL, q, k, v)
    i, j = plain.positions(40, 50)
    plain.check(result, v, plain.logits(q, k), j <= i)
    strided = attn.backward(CAUSAL, q, k, v, result, grad)
    dense = attn.backward(CAUSAL, q.copy(), k.copy(), v.copy(), result, grad.copy())
    for name in "qkv":
        np.testing.assert_allclose(getattr(strided, name), getattr(dense, name), atol=1e-5)


def test_half_precision_keeps_its_type():
    q, k, v = plain.qkv(40, 50, np.float16)
    out, lse = attn.attend(attn.spec(), q, k, v)
    assert (out.dtype, lse.dtype) == (np.float16, np.float32)
    np.testing.assert_allclose(out, plain.weighted(plain.softmax(plain.logits(q, k))[0], v), atol=1e-3)


def test_inputs_are_not_copied():
    # A copy would take 1 GiB, and the window reads four of its rows.
    k = np.broadcast_to(plain.normal(1, 1, 1, 16), (1, 1, 2**24, 16))
    tracemalloc.start()
    out, _ = attn.attend(attn.spec().mask(mask.Window(4)), k[:, :, :1], k, k)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    np.testing.assert_allclose(out, k[:, :, :1], atol=1e-6)


def test_a_spec_reads_its_tables_at_each_call():
    bias, table = np.zeros(50, np.float32), np.ones(50, bool)
    spec = attn.spec().score(score.Bias(bias)).mask(mask.Explicit(table))
    attn.attend(spec, Q, K, V)
    bias += plain.normal(50)
    table[::2] = False
    plain.check(attn.attend(spec, Q, K, V), V, plain.logits(Q, K) + bias, table)


def test_the_gil_is_released():
    q, k, v = plain.qkv(256, 256)
    may_run, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: may_run.wait() and has_run.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the other thread now runs only if a call lets it
    try:
        other.start()
        may_run.set()
        ran_meanwhile = any(attn.attend(CAUSAL, q, k, v) and has_run.is_set() for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert ran_meanwhile


def test_options_place_the_tokens():
    q, k, v = plain.qkv(2, 6)
    q_positions, k_positions = np.array([[3, 9], [0, 5]]), np.array([0, 2, 3, 5, 8, 9])
    options = {"q_positions": q_positions, "k_positions": k_positions, "key_counts": [6, 3]}
    visible = (k_positions <= q_positions[:, None, :, None]) & (
        np.arange(6) < np.reshape([6, 3], (2, 1, 1, 1))
    )
    result = attn.attend(CAUSAL, q, k, v, **options)
    plain.check(result, v, plain.logits(q, k), visible)

    weights = plain.softmax(plain.logits(q, k), visible)[0]
    np.testing.assert_allclose(attn.weights(CAUSAL, q, k, **options), weights, atol=1e-6)
    mass = weights.sum(2).reshape(2, 2, 2, 6).mean(2)
    np.testing.assert_allclose(attn.key_mass(CAUSAL, q, k, result.lse, **options), mass, atol=1e-6)
    shifted = attn.attend(CAUSAL, q, k, v, q_start=10, k_start=8)
    plain.check(shifted, v, plain.logits(q, k), np.arange(8, 14) <= np.array([[10], [11]]))


def test_bits_follow_neither_threads_nor_chunks():
    def out(q, **backend):
        return attn.attend(CAUSAL, q, K, V, backend=attn.Cpu(**backend)).out

    assert np.array_equal(out(Q, threads=1), out(Q, threads=3))
    assert np.array_equal(out(Q, batch_invariant=True)[:, :, -1:], out(Q[:, :, -1:], batch_invariant=True))


def unaligned():
    return np.zeros(Q.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(Q.shape)


ERRORS = [
    (lambda: attn.attend(CAUSAL, Q.tolist(), K, V), TypeError, "q is a list"),
    (lambda: attn.attend(CAUSAL, Q, K.astype(np.int32), V), TypeError, "k has dtype int32"),
    (lambda: attn.attend(CAUSAL, Q.astype(">f4"), K, V), TypeError, "q has dtype >f4"),
    (lambda: attn.attend(CAUSAL, Q, K, V.astype(np.float16)), TypeError, "v is float16; expected one dtype"),
    (lambda: attn.attend(CAUSAL, Q[0], K, V), ValueError, r"q has shape \[4, 40, 16\]; expected \[batch"),
    (lambda: attn.attend(CAUSAL, Q[:, :3], K, V), ValueError, "3 heads"),
    (lambda: attn.attend(CAUSAL, Q, K, V[:, :, 1:]), ValueError, "49"),
    (lambda: attn.attend(CAUSAL, unaligned(), K, V), ValueError, "unaligned"),
    (lambda: attn.attend(mask.Causal(), Q, K, V), TypeError, "spec is a Causal"),
    (lambda: attn.attend(CAUSAL, Q, K, V, causal=True), TypeError, "keyword causal"),
    (lambda: attn.attend(CAUSAL, Q, K, V, q_start=0.5), TypeError, "q_start is a float"),
    (
        lambda: attn.attend(CAUSAL, Q, K, V, q_positions=np.zeros(40)),
        TypeError,
        "q_positions has dtype float64",
    ),
    (lambda: attn.attend(CAUSAL, Q, K, V, key_counts=[2**32, 1]), ValueError, "fit int32"),
    (lambda: attn.attend(CAUSAL, Q, K, V, key_counts=[51, 1]), ValueError, "51"),
    (lambda: attn.attend(CAUSAL, Q, K, V, backend=attn.Reference()), TypeError, "float64 on Reference"),
    (lambda: attn.attend(CAUSAL, Q, K, V, backend=attn.Cpu(threads=-1)), ValueError, "threads is -1"),
    (lambda: attn.attend(attn.spec().mask(mask.Window(0)), Q, K, V), ValueError, "width is 0"),
    (lambda: attn.attend(attn.spec().score(score.Bias(plain.normal(7))), Q, K, V), ValueError, "broadcast"),
    (lambda: attn.backward(CAUSAL, Q, K, V, attn.attend(CAUSAL, Q, K, V), Q), ValueError, "grad_out"),
    (lambda: attn.key_mass(CAUSAL, Q, K, plain.normal(2, 4, 39)), ValueError, "lse"),
    (lambda: mask.Window(2.5), TypeError, r"Window\(width=2.5\).*width: int"),
    (lambda: mask.Explicit(plain.normal(3)), TypeError, "expected bool"),
    (lambda: mask.Causal() and mask.Window(3), TypeError, "expected &"),
    (lambda: position.Rope(7), ValueError, "dim is 7"),
    (lambda: attn.spec().mask(mask.Causal), TypeError, "the class Causal"),
    (lambda: attn.spec().position(position.Sinusoidal()), TypeError, "expected a rotation"),
    (lambda: attn.spec().position(position.Rope(2), position.Rope(4)), ValueError, "second rotation"),
    (lambda: attn.spec().score(score.Bias(Q)).score(score.SoftCap(1)), ValueError, "reveal"),
    (lambda: attn.spec().dropout(1.5), ValueError, "rate is 1.5"),
]


@pytest.mark.parametrize(("call", "kind", "cause"), ERRORS, ids=[cause for _, _, cause in ERRORS])
def test_bad_input_names_its_cause(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call()

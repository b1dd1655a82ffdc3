"""Every mask, modifier and encoder against its formula, in the kernels for decoding and prefill."""

import copy
import pickle

import numpy as np
import plain
import pytest

import attn
from attn import mask, position, score

KEYS = 130
FORMS = pytest.mark.parametrize(("queries", "dtype"), [(2, np.float32), (100, np.float32), (3, np.float64)])
LAYOUT = plain.normal(4, 5, 5) > 0
IDS = np.arange(KEYS) // 7 % 3
REAL = plain.normal(2, KEYS) > -1
TABLE = plain.normal(2, 1, 1, KEYS) > 0


def each(*numbers):
    return np.reshape(numbers, (-1, 1, 1, 1))


MASKS = [
    (mask.Causal(), lambda i, j: j <= i),
    (mask.CausalTopLeft(), lambda i, j: j <= i - i[0]),
    (mask.Window(9), lambda i, j: (j <= i) & (i - j < 9)),
    (mask.TwoSidedWindow(9), lambda i, j: abs(i - j) < 9),
    (mask.Strided(3), lambda i, j: (i - j) % 3 == 0),
    (mask.FixedColumns(5), lambda i, j: j % 5 == 0),
    (mask.Dilated(width=4, stride=3), lambda i, j: ((i - j) % 3 == 0) & (abs(i - j) < 12)),
    (mask.Prefix(129), lambda i, j: (j <= i) | (j < 129)),
    (mask.Prefix([5, 130]), lambda i, j: (j <= i) | (j < each(5, 130))),
    (mask.Global([3, 128]), lambda i, j: np.isin(i, [3, 128]) | np.isin(j, [3, 128])),
    (mask.Longformer(3, 2, global_=[7]), lambda i, j: ((i - j) % 2 == 0) & (abs(i - j) < 6) | (j == 7)),
    (mask.BlockSparse(LAYOUT, 26), lambda i, j: LAYOUT[:, i // 26, j // 26]),
    (mask.Documents.from_lengths([[50, 80], [130]]), lambda i, j: (i < each(50, 0)) == (j < each(50, 0))),
    (mask.Documents.from_ids(IDS), lambda i, j: IDS[i] == IDS[j]),
    (mask.Padding.right([129, 60]), lambda i, j: np.maximum(i, j) < each(129, 60)),
    (mask.Padding.left([130, 60], KEYS), lambda i, j: np.minimum(i, j) >= each(0, 70)),
    (mask.Padding.from_table(REAL), lambda i, j: (REAL[:, i] & REAL[:, j])[:, None]),
    (mask.Explicit(TABLE), lambda i, j: TABLE),
    (
        mask.Causal() & (mask.Window(4) | mask.Global([0])) & ~mask.Strided(3),
        lambda i, j: (j <= i) & ((i - j < 4) | (j == 0)) & ((i - j) % 3 != 0),
    ),
]


@FORMS
@pytest.mark.parametrize(("policy", "formula"), MASKS, ids=[type(policy).__name__ for policy, _ in MASKS])
def test_mask(policy, formula, queries, dtype):
    q, k, v = plain.qkv(queries, KEYS, dtype)
    result = attn.attend(attn.spec().mask(policy), q, k, v)
    plain.check(result, v, plain.logits(q, k), formula(*plain.positions(queries, KEYS)))


def test_big_bird_draws_the_known_blocks():
    x = np.zeros((1, 1, 8, 1), np.float32)
    seen = (
        attn.weights(attn.spec().mask(mask.BigBird(8, 1, block=1, random_blocks=1, seed=1)), x, x)[0, 0] > 0
    )
    assert seen.sum() == 50
    assert np.flatnonzero(seen[3]).tolist() == [0, 1, 2, 3, 4, 7]


def every_modifier(bias, table, sinks):
    return (
        attn.spec()
        .position(position.T5Bias(table, bidirectional=False, max_distance=3), position.Alibi(4))
        .score(score.SoftCap(2))
        .score(score.Bias(bias))
        .score(score.Temperature(0.5))
        .score(score.Sinks(sinks))
        .mask(mask.Causal())
        .scale(0.5)
    )


def modified(q, k, bias, table):
    i, j = plain.positions(q.shape[2], k.shape[2])
    capped = 2 * np.tanh(plain.logits(q, k))  # a scale of 0.5 is twice the default
    alibi = -(0.25 ** np.arange(1, 5))[:, None, None] * abs(i - j)
    return (capped + bias) / 0.5 + alibi + table.T[:, np.clip(i - j, 0, 3)], j <= i


@FORMS
def test_modifiers_apply_in_their_order(queries, dtype):
    q, k, v = plain.qkv(queries, KEYS, dtype)
    bias, table, sinks = plain.normal(4, queries, KEYS), plain.normal(4, 4), plain.normal(4)
    result = attn.attend(every_modifier(bias, table, sinks), q, k, v)
    plain.check(result, v, *modified(q, k, bias, table), sinks)


@FORMS
def test_gradients_match_differences_of_the_formula(queries, dtype):
    tables = {
        "bias": plain.normal(4, queries, KEYS),
        "t5_table": plain.normal(4, 4),
        "sinks": plain.normal(4),
    }
    q, k, v = plain.qkv(queries, KEYS, dtype)
    grad_out, grad_lse = plain.normal(2, 4, queries, 8, dtype=dtype), plain.normal(2, 4, queries, dtype=dtype)
    spec = every_modifier(*tables.values())
    grads = attn.backward(spec, q, k, v, attn.attend(spec, q, k, v), grad_out, grad_lse)

    def loss(q, k, v, bias, t5_table, sinks):
        weights, lse = plain.softmax(*modified(q, k, bias, t5_table), sinks)
        return (plain.weighted(weights, v) * grad_out).sum() + (lse * grad_lse).sum()

    inputs = {"q": q, "k": k, "v": v, **tables}
    for name, x in inputs.items():
        direction = plain.normal(*x.shape, seed=9, dtype=np.float64)
        expected = plain.slope(lambda moved, name=name: loss(**inputs | {name: moved}), x, direction)
        assert (getattr(grads, name) * direction).sum() == pytest.approx(expected, rel=1e-4, abs=1e-4), name


def test_dropout_drops_the_known_key():
    q = np.float32([1, 2]).reshape(1, 1, 1, 2)
    k = np.float32([1, 0, 0, 1, 1, 1, -1, 0]).reshape(1, 1, 4, 2)
    v = np.float32([1, 2, 3, 4]).reshape(1, 1, 4, 1)
    out, lse = attn.attend(attn.spec().dropout(0.1, seed=1), q, k, v, q_start=0)
    assert (out.item(), lse.item()) == pytest.approx((2.15350, 2.70649), abs=1e-5)


TOKENS = np.arange(12)[:, None]
BASE = plain.frequencies(12)
GRID = np.stack([TOKENS // 4, TOKENS % 4], axis=1)
MULTIMODAL = np.array(
    [[0, 0, 0], [1, 1, 1], [1, 1, 2], [1, 2, 1], [1, 2, 2], *([n] * 3 for n in range(3, 10))]
)
SEGMENTS = [position.Segment.text(1), position.Segment.image(2, 2)]
KEPT = np.clip((16 * BASE / (2 * np.pi) - 0.5) / 1.5, 0, 1)

ROTATIONS = [
    (position.Rope(12, base=50), TOKENS * plain.frequencies(12, 50), {}),
    (
        position.Rope(12, interleaved=True, attention_factor=1.5),
        TOKENS * BASE,
        {"interleaved": True, "factor": 1.5},
    ),
    (position.Rope(12, position.Linear(4)), TOKENS * BASE / 4, {}),
    (position.Rope(12, position.Ntk(4)), TOKENS * plain.frequencies(12, 1e4 * 4**1.2), {}),
    (position.Rope(12, position.DynamicNtk(2, 6)), TOKENS * plain.frequencies(12, 1e4 * 3**1.2), {}),
    (position.Rope(12, position.Llama3(8, 0.5, 2, 16)), TOKENS * BASE * (KEPT + (1 - KEPT) / 8), {}),
    (position.Rope(12, position.LongRope([1] * 6, [3] * 6, 8, 8)), TOKENS * BASE / 3, {"factor": 2**0.5}),
    (position.Rope(12, position.Proportional(0.5, 2)), TOKENS * BASE / 2 * (np.arange(6) < 3), {}),
    (position.GroupedRope(12, 2), np.stack([TOKENS * BASE, TOKENS * plain.frequencies(12, 2e4)]), {}),
    (
        position.AxialRope(12, position.Coordinates.grid([3, 4])),
        (GRID * plain.frequencies(6)).reshape(12, 6),
        {},
    ),
    (
        position.SectionedRope(position.Rope(12), position.Coordinates.multimodal(SEGMENTS), 1, 2, 3),
        MULTIMODAL[:, [0, 1, 1, 2, 2, 2]] * BASE,
        {},
    ),
]


@pytest.mark.parametrize(("rotation", "angles", "pairing"), ROTATIONS)
def test_rotation(rotation, angles, pairing):
    q, k, v = plain.normal(2, 2, 12, 16, seed=1), plain.normal(2, 2, 12, 16), plain.normal(2, 2, 12, 4)
    turned_q, turned_k = (plain.rotated(x, angles, **pairing) for x in (q, k))
    np.testing.assert_allclose(attn.encode(rotation, k), turned_k, atol=1e-6)
    plain.check(attn.attend(attn.spec().position(rotation), q, k, v), v, plain.logits(turned_q, turned_k))


def test_yarn_has_the_known_frequencies():
    rope = position.Rope(64, position.Yarn(32, 4096, truncate=False), base=150000)
    assert rope.frequencies()[12] == pytest.approx(6.794959e-3)
    assert rope.frequencies()[17] == pytest.approx(1.293187e-4)


def test_encode_takes_a_start_or_a_table():
    x = plain.normal(1, 1, 3, 12)
    expected = plain.rotated(x, np.array([[5], [6], [7]]) * BASE)
    for positions in (5, [5, 6, 7]):
        np.testing.assert_allclose(attn.encode(position.Rope(12), x, positions), expected, atol=1e-6)
    assert np.array_equal(attn.encode(position.NoPe(), x), x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_embeddings(dtype):
    x, table = plain.normal(2, 3, 4, dtype=dtype), plain.normal(9, 4)
    hidden, output, bias = plain.normal(5, 8), plain.normal(4, 5), plain.normal(5)
    angles = np.arange(2, 5)[:, None] * plain.frequencies(4)
    waves = np.broadcast_to(np.concatenate([np.sin(angles), np.cos(angles)], axis=1), x.shape)
    network = np.maximum(np.concatenate([waves, x], axis=2) @ hidden.T + bias, 0) @ output.T
    for encoder, added in [
        (position.Sinusoidal(split=True), waves),
        (position.Learned(table, offset=1), table[3:6]),
        (position.Cape(hidden, output, hidden_bias=bias), network),
    ]:
        np.testing.assert_allclose(attn.add_positions(encoder, x, 2), x + added, atol=1e-5)


def test_a_spec_survives_copying_and_pickling():
    q, k, v = plain.qkv(3, KEYS)
    spec = every_modifier(plain.normal(KEYS), plain.normal(4, 4), [1, 2, 3, 4])
    spec = spec.mask(mask.Documents.from_ids(IDS)).position(position.Rope(8, position.Linear(2)))
    for twin in (copy.deepcopy(spec), pickle.loads(pickle.dumps(spec))):
        assert np.array_equal(attn.attend(twin, q, k, v).out, attn.attend(spec, q, k, v).out)

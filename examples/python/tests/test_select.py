"""Scorers, budgets and eviction against their formulas."""

import numpy as np
import plain
import pytest

import attn
from attn import select

TOKENS = 40
SPEC = attn.spec().position(attn.position.Rope(16)).mask(attn.mask.Causal())
Q, K, V = plain.qkv(TOKENS, TOKENS)
TURNED_Q, TURNED_K = (plain.rotated(x, np.arange(TOKENS)[:, None] * plain.frequencies(16)) for x in (Q, K))
HEAD_WEIGHTS = plain.softmax(plain.logits(TURNED_Q, TURNED_K), np.tri(TOKENS, dtype=bool))[0]
WEIGHTS = HEAD_WEIGHTS.reshape(2, 2, 2, TOKENS, TOKENS).mean(2)
MASS = WEIGHTS.sum(2)
EVIDENCE = {"queries": Q, "mass": MASS}
UNIT = TURNED_K / np.linalg.norm(TURNED_K, axis=3, keepdims=True)
ANCHOR = UNIT.mean(2, keepdims=True)

SCORERS = [
    (select.H2O(), MASS, 0, 6),
    (select.SnapKv(window=4, pool=1), WEIGHTS[:, :, -4:].mean(2), 0, 4),
    (select.L2Norm(), -np.linalg.norm(K, axis=3), 0, 0),
    (select.StreamingLlm(sinks=3), np.zeros_like(MASS), 3, 9),
    (select.Vatp(sinks=2), MASS * abs(V).sum(3), 2, 6),
    (select.Vatp(sinks=2, recent=1, history=5), WEIGHTS[:, :, -5:].sum(2) * abs(V).sum(3), 2, 1),
    (select.Tova(), WEIGHTS[:, :, -1].mean(1, keepdims=True).repeat(2, 1), 0, 1),
    (select.KeyDiff(), -(UNIT * ANCHOR).sum(3) / np.linalg.norm(ANCHOR, axis=3), 0, 0),
    (select.Recency(), np.broadcast_to(np.arange(TOKENS), MASS.shape), 0, 0),
    (select.Given(-MASS, select.Protected(1, 2)), -MASS, 1, 2),
    (select.ProtectedLike(select.Given(-MASS), select.SnapKv(window=5)), -MASS, 0, 5),
]


def best(scores, count, first=0, last=0):
    ranked = scores.astype(np.float64)
    ranked[..., :first] = ranked[..., scores.shape[2] - last :] = np.inf
    return np.sort(np.argsort(ranked, kind="stable")[..., -count:])


@pytest.mark.parametrize(
    ("scorer", "scores", "first", "last"), SCORERS, ids=[type(row[0]).__name__ for row in SCORERS]
)
def test_scorer_keeps_its_best_and_protected_tokens(scorer, scores, first, last):
    kept = select.choose(SPEC, K, V, scorer, select.Count(12), **EVIDENCE)
    assert np.array_equal(kept.indices, best(scores, 12, first, last))
    assert (kept.counts == 12).all()


def test_expected_attention_of_one_repeated_query_is_its_weights():
    q = np.broadcast_to(Q[:, ::2, :1], K.shape)
    scores = select.score(attn.spec(), K, V, select.ExpectedAttention(sinks=0), queries=q)
    expected = plain.softmax(plain.logits(q, K))[0][:, :, 0] * np.linalg.norm(V, axis=3)
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


def test_fast_gen_climbs_only_as_far_as_it_must():
    kinds = [[select.TokenKind.Special] + [select.TokenKind.Other] * (TOKENS - 1)] * 2
    for recovery, count in ((0.01, 1), (0.999, TOKENS)):
        kept = select.choose(SPEC, K, V, select.FastGen(kinds, recovery), select.NoBudget(), **EVIDENCE)
        assert np.array_equal(kept.indices, np.broadcast_to(np.arange(count), (2, 2, count)))


def test_random_follows_its_seed():
    one, again, other = (select.score(SPEC, K, V, select.Random(seed)) for seed in (1, 1, 2))
    assert np.array_equal(one, again)
    assert (one != other).all()


def test_budgets():
    def counts(budget, **more):
        return select.choose(SPEC, K, V, select.Given(MASS), budget, **more).counts

    assert (counts(select.Share(0.1)) == 4).all()
    assert (counts(select.Pyramid(select.Count(10), layers=3, steepness=2), layer=0) == 15).all()
    scores = np.zeros_like(MASS)
    scores[:, 1] = 1
    ragged = select.choose(SPEC, K, V, select.Given(scores), select.AdaKv(select.Count(10), safeguard=0.3))
    assert ragged.counts.tolist() == [[3, 17]] * 2


def test_top_k():
    assert np.array_equal(select.top_k(MASS, 7, select.Protected(last=2)), best(MASS, 7, last=2))
    assert select.top_k(np.float32([[[0.3, 0.1, 0.5, 0.2, 0.9]]]), 3).tolist() == [[[0, 2, 4]]]


def test_survivors_attend_as_the_masked_whole_does():
    scores = plain.normal(2, 2, TOKENS)
    once = select.evict(SPEC, K, V, select.Given(scores), select.AdaKv(select.Count(20)))
    held = {"k_positions": once.positions, "key_counts": once.counts}
    twice = select.evict(
        SPEC, once.k, once.v, select.SnapKv(window=2), select.Count(9), queries=Q[:, :, -2:], **held
    )
    for kept in (once, twice):
        visible = np.zeros((2, 2, 1, TOKENS), bool)
        for batch, head in np.ndindex(2, 2):
            visible[batch, head, 0, kept.positions[batch, head, : kept.counts[batch, head]]] = True
        options = {"q_start": TOKENS - 1, "k_positions": kept.positions, "key_counts": kept.counts}
        result = attn.attend(SPEC, Q[:, :, -1:], kept.k, kept.v, **options)
        plain.check(result, V, plain.logits(TURNED_Q[:, :, -1:], TURNED_K), visible.repeat(2, 1))
    assert len(np.unique(once.counts)) > 1


@pytest.mark.parametrize(
    ("scorer", "budget", "kind", "cause"),
    [
        (select.H2O(), select.Count(4), ValueError, "expected mass="),
        (select.Tova(), select.Count(4), ValueError, "expected queries="),
        (select.Given(MASS[:, :, 1:]), select.Count(4), ValueError, r"\[2, 2, 39\]"),
        (select.Given(MASS * np.nan), select.Count(4), ValueError, "NaN"),
        (select.Given(MASS, select.Protected(5)), select.Count(4), ValueError, "protected"),
        (MASS, select.Count(4), TypeError, "select.Given"),
        (select.Recency(), 4, TypeError, "select.Count"),
    ],
)
def test_bad_input_names_its_cause(scorer, budget, kind, cause):
    with pytest.raises(kind, match=cause):
        select.evict(SPEC, K, V, scorer, budget)

"""Which tokens matter. Higher scores survive, and ties keep the more recent token."""

from dataclasses import dataclass
from enum import IntEnum

from attn import _core
from attn._arrays import Array, Integers, as_dtype, borrowed, rows_of
from attn._policy import LivePolicy, Policy, check_kind
from attn.select._budgets import Protected

TOKEN_AXES = ("batch", "kv_heads", "tokens")


class Scorer(Policy):
    """The base of the scorers."""


def scorer_handle(name: str, scorer: Scorer) -> object:
    check_kind(name, scorer, Scorer, "one such as select.SnapKv(), or select.Given(scores)")
    return scorer._handle()


@dataclass(frozen=True, eq=False)
class Given(Scorer, LivePolicy):
    """Scores of your own, [batch, kv_heads, tokens]."""

    scores: Array
    protected: Protected = Protected()

    def _make(self) -> object:
        check_kind("select.Given: protected", self.protected, Protected, "select.Protected(first, last)")
        scores = as_dtype(borrowed("select.Given: scores", self.scores, axes=TOKEN_AXES), "float32")
        return _core.given(scores, self.protected.first, self.protected.last)


@dataclass(frozen=True, eq=False)
class H2O(Scorer):
    """The `mass`: attention summed over all queries so far. It protects the latest half of the budget."""

    def _make(self) -> object:
        return _core.h2o()


@dataclass(frozen=True, eq=False)
class SnapKv(Scorer):
    """Mean attention from the last `window` of the `queries`, pooled. It protects the window."""

    window: int = 32
    pool: int = 5
    max_pool: bool = False

    def _make(self) -> object:
        return _core.snap_kv(self.window, self.pool, self.max_pool)


@dataclass(frozen=True, eq=False)
class L2Norm(Scorer):
    """Minus the key's length. Given a `layer`, it spares a model's first ones."""

    whole_layers: int = 2

    def _make(self) -> object:
        return _core.l2_norm(self.whole_layers)


@dataclass(frozen=True, eq=False)
class StreamingLlm(Scorer):
    """Keeps the first `sinks` tokens and the latest. Survivors keep their text positions."""

    sinks: int = 4

    def _make(self) -> object:
        return _core.streaming_llm(self.sinks)


@dataclass(frozen=True, eq=False)
class Vatp(Scorer):
    """`mass`, or the attention from the last `history` of the `queries`, times the value's L1 norm.

    It protects the sinks and `recent` tokens, by default half of the budget.
    """

    sinks: int = 20
    recent: int | None = None
    history: int = 0

    @classmethod
    def scissorhands(cls) -> "Vatp":
        return cls(recent=10, history=400)

    def _make(self) -> object:
        return _core.vatp(self.sinks, self.recent, self.history)


@dataclass(frozen=True, eq=False)
class Tova(Scorer):
    """Attention from the newest of the `queries`, averaged over the layer's heads."""

    def _make(self) -> object:
        return _core.tova()


@dataclass(frozen=True, eq=False)
class KeyDiff(Scorer):
    """Minus the cosine between the key and the mean of the head's unit keys."""

    def _make(self) -> object:
        return _core.key_diff()


@dataclass(frozen=True, eq=False)
class ExpectedAttention(Scorer):
    """Attention from Gaussian `queries` at the next `future` positions, times the value's length."""

    sinks: int = 4
    future: int = 512

    def _make(self) -> object:
        return _core.expected_attention(self.sinks, self.future)


class TokenKind(IntEnum):
    Other = 0
    Special = 1
    Punctuation = 2


@dataclass(frozen=True, eq=False)
class FastGen(Scorer):
    """Each head takes the first rule that recovers enough attention. It needs `mass` and all `queries`.

    `kinds` has a `TokenKind` for each token of each sequence. The budget must be `NoBudget()`.
    """

    kinds: Integers
    recovery: float = 0.95
    frequent: float = 0.3
    local: float = 0.3

    def _make(self) -> object:
        kinds = [
            [int(TokenKind(kind)) for kind in row] for row in rows_of("select.FastGen: kinds", self.kinds)
        ]
        return _core.fast_gen(kinds, self.recovery, self.frequent, self.local)


@dataclass(frozen=True, eq=False)
class Recency(Scorer):
    """Minus the token's age."""

    def _make(self) -> object:
        return _core.recency()


@dataclass(frozen=True, eq=False)
class Random(Scorer):
    """A hash of seed, layer, head and position."""

    seed: int = 0

    def _make(self) -> object:
        return _core.random(self.seed)


@dataclass(frozen=True, eq=False)
class ProtectedLike(Scorer, LivePolicy):
    """A scorer that protects the tokens, and spares the layers, that another method does."""

    scorer: Scorer
    method: Scorer

    def _make(self) -> object:
        return _core.protected_like(
            scorer_handle("select.ProtectedLike: scorer", self.scorer),
            scorer_handle("select.ProtectedLike: method", self.method),
        )

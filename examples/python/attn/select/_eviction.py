"""Scoring and choosing among plain keys and values. Scores are float32, and no gradient is recorded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from attn import _core
from attn._arrays import Array, ArrayT, as_dtype, as_kind, borrowed, numbers
from attn._attention import AXES, operands
from attn._policy import check_kind
from attn._settings import Cpu, KeyOptions, Settings
from attn._spec import Spec, check_spec
from attn.select._budgets import Budget, Protected, budget_handle
from attn.select._scorers import TOKEN_AXES, Scorer, scorer_handle

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Evidence(KeyOptions, total=False):
    """`queries` are the latest tokens', unrotated. `mass` is the sum of `key_mass` over the calls so far."""

    queries: Array | None
    mass: Array | None
    layer: int | None


@dataclass(frozen=True, eq=False)
class Selection(Generic[ArrayT]):
    """Each head's rising `indices`, [batch, kv_heads, the most kept], whose first `counts` are real."""

    indices: ArrayT
    counts: ArrayT


@dataclass(frozen=True, eq=False)
class Kept(Selection[ArrayT]):
    """The survivors in time order. Attend to them with `k_positions=positions` and `key_counts=counts`."""

    k: ArrayT
    v: ArrayT
    positions: ArrayT


def score(spec: Spec, k: ArrayT, v: ArrayT, scorer: Scorer, **evidence: Unpack[Evidence]) -> ArrayT:
    """Every token's score, [batch, kv_heads, tokens]. `spec` is the one that the keys are attended with."""
    return as_kind(k, _run("score", spec, k, v, scorer, None, evidence))


def choose(
    spec: Spec, k: ArrayT, v: ArrayT, scorer: Scorer, budget: Budget, **evidence: Unpack[Evidence]
) -> Selection[ArrayT]:
    """The tokens that each head keeps: its protected ones, and the best scored of the others."""
    indices, counts = _run("choose", spec, k, v, scorer, budget_handle("choose: budget", budget), evidence)
    return Selection(as_kind(k, indices), as_kind(k, counts))


def evict(
    spec: Spec, k: ArrayT, v: ArrayT, scorer: Scorer, budget: Budget, **evidence: Unpack[Evidence]
) -> Kept[ArrayT]:
    """Copies of what `choose` keeps."""
    indices, counts = _run("evict", spec, k, v, scorer, budget_handle("evict: budget", budget), evidence)
    batch, heads, _ = np.indices(indices.shape, sparse=True)
    if evidence.get("k_positions") is None:
        positions = indices + np.int32(evidence.get("k_start") or 0)
    else:
        table = numbers("evict: k_positions", evidence["k_positions"], "int32")
        table = table[:, None] if table.ndim == 2 else table
        positions = np.broadcast_to(table, tuple(k.shape[:3]))[batch, heads, indices]
    kept_k, kept_v = (
        x[tuple(as_kind(x, i) for i in (batch, heads, indices))] for x in operands("evict", k=k, v=v)
    )
    return Kept(as_kind(k, indices), as_kind(k, counts), kept_k, kept_v, as_kind(k, positions))


def top_k(
    scores: ArrayT, budget: int, protected: Protected | None = None, *, backend: Cpu | None = None
) -> ArrayT:
    """For scores [batch, kv_heads, tokens], the rising indices of each head's `budget` survivors."""
    safe = Protected() if protected is None else protected
    check_kind("top_k: protected", safe, Protected, "select.Protected(first, last)")
    check_kind("top_k: budget", budget, (int, np.integer), "an integer")
    scores = _floats("top_k: scores", scores, TOKEN_AXES)
    settings = Settings("top_k", scores, {"backend": backend})
    return as_kind(scores, _core.top_k(settings.handle, scores, budget, safe.first, safe.last))


def _floats(name: str, x: Array | None, axes: tuple[str, ...]) -> Any:
    return None if x is None else as_dtype(borrowed(name, x, axes=axes), "float32")


def _run(
    operation: str, spec: Spec, k: Array, v: Array, scorer: Scorer, budget: object, evidence: Evidence
) -> Any:
    check_spec(operation, spec)
    k, v = (as_dtype(x, "float32") for x in operands(operation, k=k, v=v))
    settings = Settings(operation, k, evidence, Evidence)
    method = scorer_handle(f"{operation}: scorer", scorer)
    queries = _floats(f"{operation}: queries", evidence.get("queries"), AXES)
    mass = _floats(f"{operation}: mass", evidence.get("mass"), TOKEN_AXES)
    if queries is None and _core.needs_queries(method):
        raise ValueError(f"{operation}: {scorer!r} reads the latest queries; expected queries=")
    if mass is None and _core.needs_mass(method):
        raise ValueError(f"{operation}: {scorer!r} reads attention mass; expected mass=, from key_mass")
    return _core.score_or_choose(
        spec._handle(), settings.handle, k, v, queries, mass, method, budget, evidence.get("layer")
    )

"""How many tokens a head keeps, protected ones included."""

from dataclasses import dataclass

from attn import _core
from attn._policy import Policy, check_kind


@dataclass(frozen=True)
class Protected:
    """The oldest and the newest tokens that survive whatever their scores."""

    first: int = 0
    last: int = 0


class Budget(Policy):
    """The base of the budgets."""


def budget_handle(name: str, budget: Budget) -> object:
    check_kind(name, budget, Budget, "one such as select.Count(512) or select.Share(0.2)")
    return budget._handle()


@dataclass(frozen=True, eq=False)
class Count(Budget):
    """A fixed number."""

    count: int

    def _make(self) -> object:
        return _core.count(self.count)


@dataclass(frozen=True, eq=False)
class Share(Budget):
    """A share of those held, rounded down, and never less than one."""

    kept: float

    def _make(self) -> object:
        return _core.share(self.kept)


@dataclass(frozen=True, eq=False)
class NoBudget(Budget):
    """The tokens that score above 0."""

    def _make(self) -> object:
        return _core.no_budget()


@dataclass(frozen=True, eq=False)
class Pyramid(Budget):
    """More than `base` in early layers and less in late ones. It needs the call's `layer`."""

    base: Budget
    layers: int
    steepness: float = 20.0

    def _make(self) -> object:
        return _core.pyramid(budget_handle("select.Pyramid: base", self.base), self.layers, self.steepness)


@dataclass(frozen=True, eq=False)
class AdaKv(Budget):
    """A sequence's heads each keep `safeguard` * `base` tokens, and compete for the rest."""

    base: Budget
    safeguard: float = 0.2

    def _make(self) -> object:
        return _core.ada_kv(budget_handle("select.AdaKv: base", self.base), self.safeguard)

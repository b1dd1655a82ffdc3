"""What all policies share."""

from functools import cached_property
from typing import Any


class Policy:
    """A frozen dataclass that stands for a C++ value, which is made once and checks its own parameters."""

    def _make(self) -> object:
        raise NotImplementedError

    @cached_property
    def _made(self) -> object:
        return self._make()

    def _handle(self) -> object:
        return self._made

    def __post_init__(self) -> None:
        try:
            self._handle()
        except TypeError as error:
            if "incompatible function arguments" not in str(error):
                raise
            expected = ", ".join(
                f"{name}: {_text(kind)}" for name, kind in type(self).__annotations__.items()
            )
            raise TypeError(
                f"{self!r} has a parameter of the wrong type or range; expected {expected}"
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_made"}


class LivePolicy(Policy):
    """One that reads a tensor, which may change between calls. Its C++ value is made for each."""

    def _handle(self) -> object:
        return self._make()


def _text(kind: object) -> str:
    return kind.__name__ if type(kind) is type else str(kind)


def check_kind(name: str, given: object, kind: type | tuple[type, ...], expected: str) -> None:
    if not isinstance(given, kind):
        what = f"the class {given.__name__}" if isinstance(given, type) else f"a {type(given).__name__}"
        raise TypeError(f"{name} is {what}; expected {expected}")

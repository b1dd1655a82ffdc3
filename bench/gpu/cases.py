"""The problems that are timed, and the two bars."""

from dataclasses import dataclass

PREFILL_BAR = 0.9  # of the speed of PyTorch's flash backend
DECODE_BAR = 0.8  # of the measured memory bandwidth


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int = 128
    element: str = "bf16"
    causal: bool = False
    has_bar: bool = False

    @property
    def mask(self) -> str:
        return "causal" if self.causal else "full"

    @property
    def is_decode(self) -> bool:
        return self.queries == 1

    @property
    def flops(self) -> float:
        """Both products, with half of them under a causal mask."""
        return 4 * self.batch * self.heads * self.queries * self.keys * self.dim / (2 if self.causal else 1)

    @property
    def cache_bytes(self) -> int:
        """K and V, read once."""
        return 2 * self.batch * self.kv_heads * self.keys * self.dim * 2

    def __str__(self) -> str:
        size = f"{self.keys:,} keys" if self.is_decode else f"{self.keys:,} tokens, {self.mask}"
        return f"{self.element}, d {self.dim}, batch {self.batch}, {self.heads}/{self.kv_heads} heads, {size}"


CASES = [
    Case(4, 32, 32, 4096, 4096, has_bar=True),
    Case(4, 32, 32, 4096, 4096, causal=True, has_bar=True),
    Case(4, 32, 8, 4096, 4096, has_bar=True),
    Case(4, 32, 8, 4096, 4096, causal=True, has_bar=True),
    Case(1, 32, 8, 4096, 4096, causal=True, has_bar=True),
    Case(4, 32, 32, 4096, 4096, dim=64),
    Case(4, 32, 32, 4096, 4096, dim=64, causal=True),
    Case(4, 16, 16, 4096, 4096, dim=256),
    Case(4, 16, 16, 4096, 4096, dim=256, causal=True),
    Case(4, 32, 32, 4096, 4096, element="f16"),
    Case(4, 32, 32, 4096, 4096, element="f16", causal=True),
    Case(1, 32, 8, 1, 65536, has_bar=True),
    Case(8, 32, 8, 1, 65536, has_bar=True),
    Case(32, 32, 8, 1, 4096),
]

BACKWARD_CASES = [
    Case(4, 32, 32, 4096, 4096),
    Case(4, 32, 32, 4096, 4096, causal=True),
    Case(4, 32, 8, 4096, 4096, causal=True),
    Case(1, 8, 2, 4096, 4096, causal=True),
    Case(4, 32, 32, 4096, 4096, dim=64, causal=True),
]

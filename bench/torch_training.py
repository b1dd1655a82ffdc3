"""Times attention's forward and backward pass from Python, ours and PyTorch's in turns.

`make bench-python` installs the package and runs this.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from peers.machine import facts

import attn

HEADS, KV_HEADS, DIM = 8, 2, 128
Step = Callable[[], torch.Tensor]


@dataclass
class Case:
    name: str
    learned: list[torch.Tensor]
    ours: Step
    theirs: Step


def cases(tokens: int) -> Iterator[Case]:
    q, k, v = (
        torch.randn(1, heads, tokens, DIM, requires_grad=True) for heads in (HEADS, KV_HEADS, KV_HEADS)
    )
    ours = partial(attn.torch.scaled_dot_product_attention, q, k, v, enable_gqa=True)
    theirs = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, enable_gqa=True)
    yield Case("Causal", [q, k, v], lambda: ours(is_causal=True), lambda: theirs(is_causal=True))

    # With a bias that learns, PyTorch takes no is_causal, so its mask is part of the bias.
    distances = torch.arange(tokens)[:, None] - torch.arange(tokens)
    table = torch.randn(32, HEADS, requires_grad=True)
    t5 = attn.spec().mask(attn.mask.Causal()).position(attn.position.T5Bias(table, bidirectional=False))
    buckets = t5_buckets(distances)
    yield Case(
        "Causal, learned T5 table",
        [q, k, v, table],
        lambda: attn.torch.attend(t5, q, k, v).out,
        lambda: theirs(table.T[:, buckets].masked_fill(distances < 0, -math.inf)),
    )

    bias = torch.randn(HEADS, tokens, tokens).masked_fill(distances < 0, -math.inf).requires_grad_()
    yield Case(
        "Causal, learned bias tensor",
        [q, k, v, bias],
        lambda: ours(bias, is_causal=True),
        lambda: theirs(bias),
    )


def t5_buckets(distances: torch.Tensor) -> torch.Tensor:
    """Those of a decoder: 16 exact ones, and 16 that reach to 128."""
    wide = 16 + ((distances.clamp(min=16).double() / 16).log() / math.log(8) * 16 + 1e-10).long()
    return torch.where(distances < 16, distances.clamp(min=0), wide.clamp(max=31))


def timed(
    step: Step, learned: list[torch.Tensor], grad_out: torch.Tensor
) -> tuple[float, list[torch.Tensor]]:
    start = time.perf_counter()
    out = step()
    gradients = torch.autograd.grad(out, learned, grad_out)
    return time.perf_counter() - start, [out.detach(), *gradients]


def check(case: Case, grad_out: torch.Tensor) -> float:
    """The largest relative difference between the two in any result. It also warms both up."""
    ours, theirs = (timed(step, case.learned, grad_out)[1] for step in (case.ours, case.theirs))
    differences = [float((a - b).norm() / b.norm()) for a, b in zip(ours, theirs, strict=True)]
    if not all(difference < 1e-3 for difference in differences):
        raise SystemExit(f"{case.name}: the results differ by {differences}; expected less than 1e-3")
    return max(differences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--cases", type=int, default=3, help="how many of the cases, from the first")
    flags = parser.parse_args()
    if min(flags.tokens - 1, flags.rounds, flags.threads, flags.cases) < 1:
        parser.error("expected 2 or more tokens, and 1 or more of the others")
    torch.set_num_threads(flags.threads)
    torch.manual_seed(0)
    grad_out = torch.randn(1, HEADS, flags.tokens, DIM)

    print(f"{facts()['Processor']}; torch {torch.__version__}; {attn.Cpu.isa()}; {flags.threads} threads")
    print(f"fp32 forward + backward, {HEADS}/{KV_HEADS} heads, {flags.tokens} tokens, d {DIM}; medians\n")
    print("| Case | attn, ms | PyTorch, ms | Ratio | Range of the rounds | Difference |\n|" + "---|" * 6)
    for _, case in zip(range(flags.cases), cases(flags.tokens), strict=False):
        difference = check(case, grad_out)
        rounds = [
            [timed(step, case.learned, grad_out)[0] for step in (case.ours, case.theirs)]
            for _ in range(flags.rounds)
        ]
        times = [f"{1000 * statistics.median(seconds):.0f}" for seconds in zip(*rounds, strict=True)]
        ratios = [theirs / ours for ours, theirs in rounds]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        cells = [case.name, *times, f"{statistics.median(ratios):.2f}", spread, f"{difference:.0e}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

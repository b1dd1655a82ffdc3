"""Times one eviction sweep through attn-lab and through kvpress with transformers, and compares their KL.

    python bench/kvpress_sweep.py build/bin/attn-lab book.txt

Needs kvpress 0.5.5. Both sides run in fp32 on all cores, in turns, and the best round of each counts.
attn-lab's time includes loading the model and tokenizing; kvpress's includes neither.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import nullcontext
from importlib.metadata import version
from typing import Any

import kvpress
import torch
from transformers import AutoModelForCausalLM, DynamicCache

Divergences = dict[tuple[str, float], float]

# The methods that the two define alike. Each takes the share that is dropped.
PRESSES: dict[str, Callable[[float], Any]] = {
    "snapkv": lambda ratio: kvpress.SnapKVPress(ratio, window_size=32),
    "l2": kvpress.KnormPress,
    "tova": kvpress.TOVAPress,
    "keydiff": kvpress.KeyDiffPress,
    "expected": kvpress.ExpectedAttentionPress,
}
SHARES = (0.25, 0.5)
CONTINUATION = 64


def run_lab(args: argparse.Namespace, command: str, *flags: str) -> Any:
    common = ["--model", args.model, "--text", args.text, "--json"]
    result = subprocess.run([args.lab, command, *common, *flags], stdout=subprocess.PIPE, check=True)
    return json.loads(result.stdout)


def sweep_attn(args: argparse.Namespace) -> Divergences:
    flags = [f"--methods={','.join(PRESSES)}", f"--keep={','.join(map(str, SHARES))}", "--whole-layers=0"]
    flags += [f"--context={args.context}", f"--continuation={CONTINUATION}", f"--samples={args.samples}"]
    flags += ["--controls=none", "--no-timing", "--no-attention-loss"]
    return {(row["method"], row["keep"]): row["kl"] for row in run_lab(args, "evict", *flags)["rows"]}


def passages(args: argparse.Namespace, bos: int) -> list[torch.Tensor]:
    """The ones that attn-lab takes: spread evenly over the text, each after a BOS token."""
    ids = run_lab(args, "tokenize")["ids"]
    length = args.context + CONTINUATION - 1
    starts = [(len(ids) - length) * i // max(args.samples - 1, 1) for i in range(args.samples)]
    return [torch.tensor([[bos, *ids[start : start + length]]]) for start in starts]


def log_probabilities(model: Any, ids: torch.Tensor, press: Any) -> torch.Tensor:
    """A press compresses during the prefill, so each needs its own. The prefill computes no logits."""
    context = ids.shape[1] - CONTINUATION
    cache = DynamicCache()
    with press(model) if press else nullcontext():
        model.model(input_ids=ids[:, :context], past_key_values=cache)
    positions = torch.arange(context, ids.shape[1])[None]
    logits = model(input_ids=ids[:, context:], past_key_values=cache, position_ids=positions).logits
    return logits[0].log_softmax(-1)


def sweep_kvpress(model: Any, samples: list[torch.Tensor]) -> Divergences:
    found: dict[tuple[str, float], list[float]] = {}
    for ids in samples:
        full = log_probabilities(model, ids, None)
        for name, make in PRESSES.items():
            for share in SHARES:
                evicted = log_probabilities(model, ids, make(1 - share))
                found.setdefault((name, share), []).append(
                    float((full.exp() * (full - evicted)).sum(-1).mean())
                )
    return {row: statistics.fmean(values) for row, values in found.items()}


def timed(sweep: Callable[[], Divergences]) -> tuple[float, Divergences]:
    start = time.perf_counter()
    divergences = sweep()
    return time.perf_counter() - start, divergences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lab", help="the attn-lab program")
    parser.add_argument("text")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--samples", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32, attn_implementation="sdpa")
    samples = passages(args, model.config.bos_token_id)
    rounds = [
        (timed(lambda: sweep_attn(args)), timed(lambda: sweep_kvpress(model, samples)))
        for _ in range(args.rounds)
    ]
    (our_time, ours), (their_time, theirs) = (
        min(side, key=lambda run: run[0]) for side in zip(*rounds, strict=True)
    )

    print(f"{'method':10}{'keep':>6}{'KL, attn':>12}{'KL, kvpress':>13}")
    for (name, share), divergence in ours.items():
        print(f"{name:10}{share:6}{divergence:12.6f}{theirs[name, share]:13.6f}")
    peers = ", ".join(f"{name} {version(name)}" for name in ("kvpress", "transformers", "torch"))
    print(f"attn-lab {our_time:.1f} s; {peers} {their_time:.1f} s: {their_time / our_time:.2f} times as long")


if __name__ == "__main__":
    main()

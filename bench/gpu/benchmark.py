"""Usage: benchmark.py LIBRARY_FOLDER

Prints the report's section on speed. It fails if one of attn's outputs is wrong, and not if a bar is missed.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import contenders
import gradients
import timing
import torch
from cases import BACKWARD_CASES, CASES, DECODE_BAR, PREFILL_BAR, Case
from markdown_table import header, row

NAMES = ("attn", *contenders.TORCH_BACKENDS)
Output = TypeVar("Output")


@dataclass
class Measurement:
    case: Case
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    untimed: dict[str, str] = field(default_factory=dict)  # why

    def cells(self, work: float, unit: float) -> list[str]:
        """Each contender's time and rate, then all of their errors."""
        timings = [
            f"{self.seconds[name] * 1000:.3f} ms, {work / self.seconds[name] / unit:.0f}"
            if name in self.seconds
            else self.untimed[name]
            for name in NAMES
        ]
        errors = [f"{self.errors[name]:.1e}" if name in self.errors else "-" for name in NAMES]
        return [*timings, ", ".join(errors)]

    def share_of(self, rival_seconds: float | None) -> float | None:
        if rival_seconds is None or "attn" not in self.seconds:
            return None
        return rival_seconds / self.seconds["attn"]


def measure(libraries: Path, case: Case) -> Measurement:
    inputs = contenders.make_inputs(case)
    calls = {"attn": contenders.ours(libraries, case, inputs)}
    calls |= {name: contenders.pytorch(name, case, inputs) for name in contenders.TORCH_BACKENDS}
    return compare(case, calls, lambda out: contenders.worst_error(case, inputs, out))


def measure_backward(libraries: Path, case: Case) -> Measurement:
    inputs = contenders.make_inputs(case)
    grad_out = torch.randn_like(inputs[0])
    calls = {"attn": gradients.ours(libraries, case, inputs, grad_out)}
    calls |= {name: gradients.pytorch(name, case, inputs, grad_out) for name in contenders.TORCH_BACKENDS}
    return compare(case, calls, lambda grads: gradients.worst_error(case, inputs, grad_out, grads))


def compare(
    case: Case, calls: Mapping[str, Callable[[], Output]], error_of: Callable[[Output], float]
) -> Measurement:
    result = Measurement(case)
    for name, call in calls.items():
        try:
            result.errors[name] = error_of(call())
        except RuntimeError as error:
            print(f"{name} on {case}: {error}", file=sys.stderr)
            result.untimed[name] = "did not run"
            continue
        if not result.errors[name] <= contenders.tolerance(case):
            result.untimed[name] = "WRONG OUTPUT"
    result.seconds = timing.median_seconds({n: call for n, call in calls.items() if n not in result.untimed})
    return result


def shown(share: float | None) -> str:
    return "-" if share is None else f"{share:.3f}"


def verdict(shares: list[float | None], bar: float) -> str:
    known = [share for share in shares if share is not None]
    if not known or len(known) < len(shares):
        return "NOT MEASURED"
    return f"{'met' if min(known) >= bar else 'MISSED'}: the lowest is {min(known):.3f}"


def print_prefill(libraries: Path) -> list[Measurement]:
    print("\n### Prefill\n\nTime, then TFLOP/s.\n")
    print(header("Case", *NAMES, "Errors", "Speed over flash's", "Has a bar"))
    results = []
    for case in (case for case in CASES if not case.is_decode):
        results.append(result := measure(libraries, case))
        share = result.share_of(result.seconds.get("flash"))
        print(row(case, *result.cells(case.flops, 1e12), shown(share), "yes" if case.has_bar else ""))
    return results


def print_decode(libraries: Path, bandwidth: float, nominal: float | None) -> list[Measurement]:
    print("\n### Decode\n\nTime, then GB/s of K and V.\n")
    print(header("Case", *NAMES, "Errors", "Share of measured", "Share of nominal", "Has a bar"))
    results = []
    for case in (case for case in CASES if case.is_decode):
        results.append(result := measure(libraries, case))
        shares = [shown(result.share_of(rate and case.cache_bytes / rate)) for rate in (bandwidth, nominal)]
        print(row(case, *result.cells(case.cache_bytes, 1e9), *shares, "yes" if case.has_bar else ""))
    return results


def print_backward(libraries: Path) -> list[Measurement]:
    print(
        "\n### Backward\n\nTime, then TFLOP/s of five products. An error is that of a KV head's gradient.\n"
    )
    print(header("Case", *NAMES, "Errors", "Speed over flash's"))
    results = []
    for case in BACKWARD_CASES:
        results.append(result := measure_backward(libraries, case))
        share = result.share_of(result.seconds.get("flash"))
        print(row(case, *result.cells(2.5 * case.flops, 1e12), shown(share)))
    return results


def cudnn_version() -> str:
    try:
        return str(torch.backends.cudnn.version())
    except RuntimeError:  # the system's cuDNN hides PyTorch's own; the other contenders can still run
        return "unusable"


def main(libraries: Path) -> bool:
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, "
        f"cuDNN {cudnn_version()}. Times are medians of {timing.ROUNDS} calls "
        "between CUDA events, taken in turns, each with a cold L2. "
        "An error is the largest relative distance of an output row from attention in fp32; "
        "an output beyond the element type's epsilon is not timed.\n"
    )
    bandwidths = timing.measured_bandwidths()
    bandwidth = max(bandwidths.values())
    nominal = timing.nominal_bandwidth()
    print(header("Memory bandwidth", "GB/s"))
    for name, rate in bandwidths.items():
        print(row(f"Measured, {name}", f"{rate / 1e9:.0f}"))
    print(row("Nominal", f"{nominal / 1e9:.0f}" if nominal else "unknown"))

    prefill = print_prefill(libraries)
    decode = print_decode(libraries, bandwidth, nominal)
    backward = print_backward(libraries)

    over_flash = [r.share_of(r.seconds.get("flash")) for r in prefill if r.case.has_bar]
    of_bandwidth = [r.share_of(r.case.cache_bytes / bandwidth) for r in decode if r.case.has_bar]
    print(f"\n### Bars\n\n{header('Bar', 'Result')}")
    print(row(f"Prefill at {PREFILL_BAR} of flash's speed", verdict(over_flash, PREFILL_BAR)))
    print(row(f"Decode at {DECODE_BAR} of the higher measured bandwidth", verdict(of_bandwidth, DECODE_BAR)))
    return all("attn" in result.seconds for result in prefill + decode + backward)


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1])) else 1)

"""Times calls on the GPU, and measures its memory bandwidth in the same way."""

import statistics
from collections.abc import Callable, Mapping

import torch

WARM_UP_ROUNDS = 3
ROUNDS = 30
FLUSH_BYTES = 1 << 30  # far more than L2, and long enough for the host to queue the call behind it
STREAM_BYTES = 2 << 30


def median_seconds(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """The calls take turns, so that they share any drift of the clocks. Each starts with a cold L2."""
    # Reading evicts as writing does, but leaves no dirty lines for the timed call to write back.
    flush = torch.zeros(FLUSH_BYTES // 4, dtype=torch.float32, device="cuda")
    events: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {name: [] for name in calls}
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        for name, call in calls.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            flush.sum()
            start.record()
            call()
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs[WARM_UP_ROUNDS:]) / 1000
        for name, pairs in events.items()
    }


def measured_bandwidths() -> dict[str, float]:
    """Bytes a second. A copy counts those read and those written."""
    source = torch.randn(STREAM_BYTES // 4, dtype=torch.float32, device="cuda")
    target = torch.empty_like(source)
    seconds = median_seconds({"read": source.sum, "copy": lambda: target.copy_(source)})
    return {"read": STREAM_BYTES / seconds["read"], "copy": 2 * STREAM_BYTES / seconds["copy"]}


def nominal_bandwidth() -> float | None:
    """Bytes a second: two transfers a clock across the bus. An older PyTorch does not tell."""
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    kilohertz = getattr(device, "memory_clock_rate", 0)
    bits = getattr(device, "memory_bus_width", 0)
    return 2 * kilohertz * 1000 * bits / 8 or None

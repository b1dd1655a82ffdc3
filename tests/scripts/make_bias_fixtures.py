"""Writes tests/fixtures/biases.json: T5's buckets and ALiBi's slopes, as transformers computes them.

    python tests/scripts/make_bias_fixtures.py

Needs torch and transformers.
"""

import json
from pathlib import Path
from typing import Any

import torch
from transformers.models.bloom.modeling_bloom import build_alibi_tensor
from transformers.models.t5.modeling_t5 import T5Attention

OUTPUT = Path(__file__).resolve().parents[1] / "fixtures" / "biases.json"
T5_SETTINGS = [(32, 128), (64, 256), (16, 64), (320, 800), (128, 2048), (10, 20), (33, 100)]


def bucket_runs(buckets: int, max_distance: int, bidirectional: bool) -> dict[str, Any]:
    """The buckets of query position minus key position, as [first distance, bucket] for each run."""
    distances = torch.arange(-2 * max_distance, 2 * max_distance + 1)
    found = T5Attention._relative_position_bucket(-distances, bidirectional, buckets, max_distance).tolist()
    runs = [[int(distances[i]), bucket] for i, bucket in enumerate(found) if i == 0 or bucket != found[i - 1]]
    return {"buckets": buckets, "max_distance": max_distance, "bidirectional": bidirectional, "runs": runs}


def slopes(heads: int) -> list[float]:
    """BLOOM's bias is the slope times the key's position."""
    return build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[:, 0, 1].tolist()


def main() -> None:
    t5 = [bucket_runs(*setting, both) for setting in T5_SETTINGS for both in (True, False)]
    alibi = [slopes(heads) for heads in (1, 2, 3, 6, 8, 12, 20, 32, 71, 112)]
    OUTPUT.write_text(json.dumps({"t5": t5, "alibi": alibi}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()

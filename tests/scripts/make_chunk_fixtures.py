"""Writes and verifies tests/fixtures/chunks: version-1 chunk files, made from docs/chunk-store.md alone.

    python tests/scripts/make_chunk_fixtures.py            writes those that are missing, and verifies all
    python tests/scripts/make_chunk_fixtures.py FILE...    verifies any chunk files

Every later release must open these files, so none is ever written again. Needs torch, safetensors and xxhash.
"""

import json
import struct
import sys
from pathlib import Path

import safetensors.torch
import torch
from xxhash import xxh3_128_hexdigest

OUTPUT = Path(__file__).resolve().parents[1] / "fixtures" / "chunks"
ZEROS = "0" * 32
FIELDS = ("keys", "values", "frequencies")

# The model whose fingerprint the fixtures carry.
CONFIG = b'{"rope_theta": 10000}'
WEIGHTS = struct.pack("<Q", 54) + b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}' + b"1234"


def sized(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def file_name(metadata: dict[str, str]) -> str:
    ids = [int(token) for token in metadata["ids"].split(",") if token]
    numbers = [int(metadata[name]) for name in ("lead", "first_position", "length")]
    key = sized(metadata["model"].encode()) + struct.pack(f"<Q{len(ids)}i3q", len(ids), *ids, *numbers)
    return f"{xxh3_128_hexdigest(key)}.safetensors"


def layer_checksum(tensors: dict[str, torch.Tensor], layer: int) -> str:
    parts = [tensors[name] for field in FIELDS if (name := f"layers.{layer}.{field}") in tensors]
    data = b"".join(part.flatten().view(torch.uint8).numpy().tobytes() for part in parts if part.numel())
    return xxh3_128_hexdigest(data)


def head_of(data: bytes) -> bytes:
    return data[: 8 + int.from_bytes(data[:8], "little")]


def write(dtype: torch.dtype, last_id: int) -> None:
    """Layer 0 has everything. Layer 1 has neither values nor frequencies."""
    ramp = torch.arange(24) / 8
    tensors = {
        "layers.0.keys": ramp.reshape(1, 2, 3, 4).to(dtype),
        "layers.0.values": -ramp[:12].reshape(1, 2, 3, 2).to(dtype),
        "layers.0.frequencies": torch.tensor([1, 0.01], dtype=torch.float64),
        "layers.1.keys": (ramp + 1).reshape(1, 1, 3, 8).to(dtype),
        "layers.1.frequencies": torch.zeros(0, dtype=torch.float64),
    }
    metadata = {
        "format": "attn-chunk",
        "version": "1",
        "checksum": ZEROS,
        "model": xxh3_128_hexdigest(sized(CONFIG) + sized(WEIGHTS)),
        "ids": f"1,70000,300,{last_id}",
        "lead": "1",
        "first_position": "40",
        "length": "5000",
        "layers": "2",
    }
    for layer in range(2):
        metadata[f"layers.{layer}.first_position"] = "41"
        metadata[f"layers.{layer}.checksum"] = layer_checksum(tensors, layer)
    data = safetensors.torch.save(tensors, metadata)
    path = OUTPUT / file_name(metadata)
    if not path.exists():
        path.write_bytes(data.replace(ZEROS.encode(), xxh3_128_hexdigest(head_of(data)).encode(), 1))


def verify(path: Path) -> None:
    data = path.read_bytes()
    head = head_of(data)
    metadata = json.loads(head[8:])["__metadata__"]
    tensors = safetensors.torch.load_file(path)
    layers = range(int(metadata["layers"]))
    blanked = head.replace(metadata["checksum"].encode(), ZEROS.encode(), 1)
    checks = {
        "format": (metadata["format"], metadata["version"]) == ("attn-chunk", "1"),
        "name": file_name(metadata) == path.name,
        "header": xxh3_128_hexdigest(blanked) == metadata["checksum"],
        "tensors": set(tensors) <= {f"layers.{n}.{field}" for n in layers for field in FIELDS},
        **{f"layer {n}": layer_checksum(tensors, n) == metadata[f"layers.{n}.checksum"] for n in layers},
    }
    if failed := [name for name, passed in checks.items() if not passed]:
        sys.exit(f"{path}: wrong {', '.join(failed)}")
    print(f"{path}: intact")


def main() -> None:
    paths = [Path(argument) for argument in sys.argv[1:]]
    if not paths:
        OUTPUT.mkdir(exist_ok=True)
        for last_id, dtype in enumerate((torch.float32, torch.bfloat16, torch.float16)):
            write(dtype, last_id)
        paths = sorted(OUTPUT.glob("*.safetensors"))
    for path in paths:
        verify(path)


if __name__ == "__main__":
    main()

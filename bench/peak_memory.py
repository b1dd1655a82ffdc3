#!/usr/bin/env python3
"""Measures the peak resident memory of attn-lab on a long prompt, loading included.

It writes a random bf16 checkpoint shaped like Llama-3.2-1B (2.3 GiB) to a temporary folder, runs
`attn-lab generate` on it, and fails if the peak passes weights + caches + 512 MiB. Weights and caches are
worked out here from the shapes, the weights' matrices in bf16 and all else in fp32.
"""

import argparse
import json
import math
import random
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WIDTH, MLP, HEADS, KV_HEADS, HEAD_DIM, VOCABULARY = 2048, 8192, 32, 8, 64, 128_256
MIB = 1 << 20
ALLOWANCE = 512 * MIB


def tensor_shapes(layers: int) -> dict[str, list[int]]:
    shapes = {"model.embed_tokens.weight": [VOCABULARY, WIDTH], "model.norm.weight": [WIDTH]}
    parts = {
        "input_layernorm": [WIDTH],
        "post_attention_layernorm": [WIDTH],
        "self_attn.q_proj": [HEADS * HEAD_DIM, WIDTH],
        "self_attn.k_proj": [KV_HEADS * HEAD_DIM, WIDTH],
        "self_attn.v_proj": [KV_HEADS * HEAD_DIM, WIDTH],
        "self_attn.o_proj": [WIDTH, HEADS * HEAD_DIM],
        "mlp.gate_proj": [MLP, WIDTH],
        "mlp.up_proj": [MLP, WIDTH],
        "mlp.down_proj": [WIDTH, MLP],
    }
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{part}.weight": shape for part, shape in parts.items()}
    return shapes


def bf16(value: float) -> bytes:
    return struct.pack("<f", value)[2:]


def write_weights(path: Path, shapes: dict[str, list[int]]) -> None:
    header = {}
    end = 0
    for name, shape in shapes.items():
        begin, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()

    # Each row is a run of one pool of draws, since Python would take minutes to draw them all.
    rng = random.Random(0)
    draws = 1 << 18
    pool = b"".join(bf16(rng.gauss(0, 0.02)) for _ in range(draws))
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            if len(shape) == 1:
                file.write(bf16(1) * shape[0])
                continue
            for _ in range(shape[0]):
                first = rng.randrange(draws - shape[1])
                file.write(pool[2 * first : 2 * (first + shape[1])])


def write_model(folder: Path, layers: int) -> None:
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": MLP,
        "num_hidden_layers": layers,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_DIM,
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": True,
        "max_position_embeddings": 131_072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500_000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    }
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(ROOT / "tests/fixtures/models/smollm2/tokenizer.json", folder)
    write_weights(folder / "model.safetensors", tensor_shapes(layers))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/attn-lab")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--decode", type=int, default=4, help="tokens generated after the prompt")
    flags = parser.parse_args()
    if not flags.program.is_file():
        parser.error(f"{flags.program} is missing; `make lab` builds it")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_model(folder, flags.layers)
        # This tokenizer makes each digit a token.
        (folder / "prompt.txt").write_text("".join(random.Random(1).choices("0123456789", k=flags.tokens)))
        command = [str(flags.program), "generate", "--model", name, "--text", str(folder / "prompt.txt")]
        command += ["--bos", "never", "--max-tokens", str(flags.decode), "--ignore-eos", "--json"]
        start = time.monotonic()
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        seconds = time.monotonic() - start
    if report["prompt_tokens"] != flags.tokens:
        sys.exit(f"the prompt became {report['prompt_tokens']} tokens; expected {flags.tokens}")

    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    shapes = tensor_shapes(flags.layers).values()
    weights = sum((2 if len(shape) == 2 else 4) * math.prod(shape) for shape in shapes)
    caches = 4 * flags.layers * KV_HEADS * flags.tokens * 2 * HEAD_DIM
    rest = peak - weights - caches
    print(f"{flags.layers} layers, {flags.tokens} tokens, {seconds:.0f} s")
    print(f"weights {weights / MIB:8.0f} MiB")
    print(f"caches  {caches / MIB:8.0f} MiB ({report['cache_bytes'] / MIB:.0f} MiB by their own count)")
    print(f"peak    {peak / MIB:8.0f} MiB: {rest / MIB:.0f} MiB more, of the {ALLOWANCE // MIB} MiB allowed")
    return 0 if rest <= ALLOWANCE else 1


if __name__ == "__main__":
    sys.exit(main())

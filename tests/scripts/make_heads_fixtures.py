"""Writes tests/fixtures/heads: tiny attention layers with random weights, an input, and the output in double.

    python tests/scripts/make_heads_fixtures.py

Needs torch and transformers. Each file holds the layer's state dict under its own names, `x` and `y`, in F32.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import DeepseekV3Config
from transformers.models.deepseek_v3.modeling_deepseek_v3 import (
    DeepseekV3Attention,
    DeepseekV3RotaryEmbedding,
)

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "heads"
BATCH, TOKENS, WIDTH = 2, 20, 14
# No two sizes are equal, so that none can stand in for another.
MLA_SIZES: dict[str, Any] = {
    "hidden_size": WIDTH,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "kv_lora_rank": 12,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 8,
    "v_head_dim": 5,
    "max_position_embeddings": 256,
}
PLAIN: dict[str, Any] = {"rope_type": "default", "rope_theta": 100.0}
YARN = PLAIN | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
MLA_LAYERS: dict[str, dict[str, Any]] = {
    "mla": {"q_lora_rank": 10, "rope_interleave": True, "rope_parameters": PLAIN, "attention_bias": True},
    "mla-full-rank": {"q_lora_rank": None, "rope_interleave": False, "rope_parameters": PLAIN},
    "mla-yarn": {
        "q_lora_rank": 10,
        "rope_interleave": True,
        "rope_parameters": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
    },
    # Unequal mscales put a factor on cos and sin as well as on the softmax scale.
    "mla-yarn-unequal": {
        "q_lora_rank": None,
        "rope_interleave": False,
        "rope_parameters": YARN | {"mscale": 1.5, "mscale_all_dim": 0.5},
    },
}


def noise(*shape: int) -> torch.Tensor:
    """Doubles that fp32 holds exactly."""
    return torch.randn(shape).double()


def randomised(layer: torch.nn.Module) -> torch.nn.Module:
    for name, parameter in layer.named_parameters():
        parameter.normal_(1.0 if "layernorm" in name else 0.0, 0.3)
    return layer.double().eval()


def save(name: str, layer: torch.nn.Module, **tensors: torch.Tensor) -> None:
    everything = layer.state_dict() | tensors
    stored = {key: tensor.float().contiguous() for key, tensor in everything.items()}
    save_file(stored, FIXTURES / f"{name}.safetensors")


def write_mla(name: str, settings: dict[str, Any]) -> None:
    config = DeepseekV3Config(**MLA_SIZES, **settings, attn_implementation="eager")
    layer = randomised(DeepseekV3Attention(config, layer_idx=0))
    x = noise(BATCH, TOKENS, WIDTH)
    cos_sin = DeepseekV3RotaryEmbedding(config)(x, torch.arange(TOKENS).expand(BATCH, -1))
    causal = torch.full((TOKENS, TOKENS), -torch.inf, dtype=torch.double).triu(1)
    save(name, layer, x=x, y=layer(x, cos_sin, causal[None, None])[0])


def write_cross_attention() -> None:
    layer = randomised(torch.nn.MultiheadAttention(WIDTH, num_heads=2, kdim=9, vdim=9, batch_first=True))
    x, other = noise(BATCH, TOKENS, WIDTH), noise(BATCH, 11, 9)
    save("cross", layer, x=x, other=other, y=layer(x, other, other)[0])


@torch.no_grad()
def main() -> None:
    FIXTURES.mkdir(exist_ok=True)
    torch.manual_seed(0)
    for name, settings in MLA_LAYERS.items():
        write_mla(name, settings)
    write_cross_attention()


if __name__ == "__main__":
    main()

"""Writes tests/fixtures/rope_configs.json: config.json files, and the RoPE tables that transformers makes.

    python tests/scripts/make_rope_config_fixtures.py

Needs torch and transformers. Each table comes from the model's own rotary module, after a forward pass.
"""

import importlib
import json
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from transformers import AutoConfig

Json = dict[str, Any]

OUTPUT = Path(__file__).resolve().parents[1] / "fixtures" / "rope_configs.json"
LENGTHS = (256, 257, 5000)  # at, just past and far past the trained length of the small models below
COORDINATES = (0.25, 0.5, 1.0)  # small enough that no angle wraps round
SMALL: Json = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
LONG: Json = SMALL | {"max_position_embeddings": 2048}
TRAINED: Json = {"original_max_position_embeddings": 256}
LISTS: Json = {
    "short_factor": [1 + i / 32 for i in range(16)],
    "long_factor": [1 + i * i / 8 for i in range(16)],
}
SCALINGS: list[Json] = [
    {"type": "default"},
    {"type": "linear", "factor": 4},
    {"type": "dynamic", "factor": 3.0},
    {"type": "dynamic", "factor": 1.0},
    {"type": "yarn", "factor": 4.0},
    {"type": "yarn", "factor": None} | TRAINED,
    {"type": "yarn", "factor": 4.0, "beta_fast": 8, "beta_slow": 2, "truncate": False} | TRAINED,
    {"type": "yarn", "factor": 4.0, "attention_factor": 0.9, "beta_fast": 0, "mscale": 2} | TRAINED,
    {"type": "yarn", "factor": 4.0, "mscale": 0.7, "mscale_all_dim": 1.3} | TRAINED,
    {"type": "yarn", "factor": 4.0, "mscale": 0.7} | TRAINED,
    {"type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | TRAINED,
    {"type": "longrope"} | LISTS | TRAINED,
    {"type": "longrope", "factor": 2.0} | LISTS | TRAINED,
    {"type": "longrope", "attention_factor": 1.5} | LISTS | TRAINED,
    {"type": "proportional", "partial_rotary_factor": 0.3},
    {"type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0},
]
# These are also read from a file that holds the type alone, which checks every default.
TYPES = (
    "codegen cohere deepseek_v2 deepseek_v3 falcon gemma gemma2 gemma3_text gemma4_text glm gpt_neox gpt_oss "
    "gptj llama llama4_text mistral mixtral olmo2 phi phi3 qwen2 qwen2_5_vl qwen2_moe qwen2_vl qwen3 "
    "qwen3_moe qwen3_vl smollm3 stablelm"
)
YARN_40: Json = {"type": "yarn", "factor": 40, "mscale": 1.0, "mscale_all_dim": 0.707} | TRAINED
LINEAR: Json = {"rope_type": "linear", "factor": 8.0}
PER_LAYER: Json = {
    "layer_types": ["full_attention", "sliding_attention"],
    "rope_parameters": {"full_attention": LINEAR | {"rope_theta": 7e5}, "sliding_attention": None},
}
OTHERS: list[tuple[str, Json]] = [
    ("llama", LONG | TRAINED | {"rope_scaling": YARN_40 | {"original_max_position_embeddings": 64}}),
    ("llama", SMALL | {"head_dim": 12, "rope_theta": 7, "rope_parameters": {"rope_theta": 300}}),
    ("phi3", LONG | TRAINED | {"rope_scaling": {"type": "su"} | LISTS}),
    ("phi3", LONG | TRAINED | {"rope_scaling": {"type": "yarn"} | LISTS}),
    ("phi3", LONG | {"rope_scaling": {"type": "longrope"} | LISTS}),
    ("phi3", SMALL | {"partial_rotary_factor": 0.75}),
    ("phi", LONG | {"partial_rotary_factor": 0.4, "rope_scaling": YARN_40}),
    ("stablelm", SMALL | {"partial_rotary_factor": 1, "rope_parameters": {"partial_rotary_factor": 0.5}}),
    ("gpt_neox", SMALL | {"rotary_pct": 0.5, "rotary_emb_base": 500, "rope_scaling": LINEAR}),
    ("gpt_neox", SMALL | {"rope_parameters": {"partial_rotary_factor": 1.0, "rope_theta": 500}}),
    ("gptj", {"n_embd": 64, "n_head": 2, "n_layer": 3, "rotary_dim": 8}),
    ("falcon", {"n_embed": 64, "num_attention_heads": 4, "num_hidden_layers": 1, "alibi": False}),
    ("deepseek_v2", LONG | {"qk_rope_head_dim": 16, "rope_scaling": YARN_40}),
    ("deepseek_v3", LONG | {"qk_rope_head_dim": 16, "rope_scaling": YARN_40, "rope_interleave": False}),
    ("gemma3", {"text_config": {"head_dim": 16, "rope_local_base_freq": 500, "rope_scaling": LINEAR}}),
    ("gemma3_text", {"head_dim": 16, "sliding_window_pattern": 4, "rope_theta": 3e5}),
    ("gemma3_text", SMALL | {"head_dim": 16} | PER_LAYER),
    ("gemma4_text", SMALL | {"head_dim": 16, "global_head_dim": 24} | PER_LAYER | {"layer_types": None}),
    ("gemma4_text", SMALL | {"head_dim": 16, "per_layer_config": {"1": {"head_dim": 32}}}),
    ("smollm3", SMALL | {"no_rope_layers": [0, 1]}),
    ("smollm3", SMALL | {"num_hidden_layers": 7, "no_rope_layer_interval": 3}),
    ("llama4", {"text_config": {"head_dim": 16, "no_rope_layers": []}}),
    ("qwen2_vl", SMALL | {"rope_scaling": {"type": "mrope", "mrope_section": [4, 5, 7]}}),
    ("qwen2_5_vl", {"text_config": LONG | {"rope_parameters": YARN_40 | {"mrope_section": [4, 6, 6]}}}),
    (
        "qwen3_vl",
        {
            "text_config": {
                "head_dim": 32,
                "rope_scaling": {"mrope_section": [9, 4, 3], "mrope_interleaved": True},
            }
        },
    ),
]
VISION: list[Json] = [
    {"model_type": "qwen2_vl"},
    {"model_type": "qwen2_5_vl"},
    {"model_type": "qwen3_vl"},
    {
        "model_type": "qwen2_vl",
        "vision_config": {
            "embed_dim": 64,
            "num_heads": 4,
            "depth": 2,
            "rope_parameters": {"rope_type": "axial", "rope_theta": 100.0},
        },
    },
]


def both_spellings(scaling: Json) -> list[Json]:
    sizes = LONG | {"model_type": "llama"}
    if scaling["type"] == "dynamic":
        sizes["max_position_embeddings"] = 256
    newer = {"rope_type" if key == "type" else key: value for key, value in scaling.items()}
    return [
        sizes | {"rope_theta": 500, "rope_scaling": scaling},
        sizes | {"rope_parameters": newer | {"rope_theta": 500}},
    ]


def load(file: Json, vision: bool) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(file), encoding="utf-8")
        config = AutoConfig.from_pretrained(folder)
    return config.vision_config if vision else config.get_text_config()


def floats(values: torch.Tensor) -> list[float]:
    return [float(f"{value:.8g}") for value in values.flatten().tolist()]


def is_interleaved(code: ModuleType, config: Any) -> bool:
    """Whether dimension 0 turns into dimension 1."""
    if hasattr(code, "apply_rotary_pos_emb_interleave"):
        return bool(config.rope_interleave)
    quarter_turn = getattr(code, "rotate_every_two", None) or getattr(code, "rotate_half", None)
    if quarter_turn is None:  # neighbours make one complex number, or the head is cut in two
        return "view_as_complex" in Path(str(code.__file__)).read_text(encoding="utf-8")
    return bool(quarter_turn(torch.eye(4)[0].view(1, 1, 1, 4)).flatten()[1] != 0)


def rotary_module(code: ModuleType, config: Any, vision: bool) -> Any:
    (name,) = (
        name for name in vars(code) if name.endswith("RotaryEmbedding") and ("Vision" in name) == vision
    )
    return getattr(code, name)(config)


def table_of(code: ModuleType, config: Any, layer: int, vision: bool) -> Json | None:
    """None for a layer that does not rotate."""
    table: Json = {"interleaved": is_interleaved(code, config), "attention_factor": 1.0}
    if hasattr(code, "create_sinusoidal_positions"):
        sin, cos = code.create_sinusoidal_positions(2, config.rotary_dim)[1].chunk(2)
        return table | {"frequencies": [floats(torch.atan2(sin, cos))]}
    if hasattr(config, "no_rope_layers") and not config.no_rope_layers[layer]:
        return None
    module = rotary_module(code, config, vision)
    kind = [config.layer_types[layer]] if isinstance(module.rope_type, dict) else []
    if kind and kind[0] not in module.rope_type:
        return None
    prefix = "".join(f"{name}_" for name in kind)
    table["attention_factor"] = getattr(module, f"{prefix}attention_scaling")
    if hasattr(code, "yarn_apply_mscale"):
        table["mla_scale_factor"] = code.yarn_apply_mscale(config.rope_parameters, 1.0)
    x = torch.zeros(1)
    if vision or hasattr(module, "mrope_section"):
        place = torch.tensor([COORDINATES[:2]]) if vision else torch.tensor(COORDINATES).view(3, 1, 1)
        cos, sin = module(x, place)
        return table | {"angles": floats(torch.atan2(sin, cos).flatten().chunk(2)[0])}
    by_length = []
    for length in LENGTHS:
        module(x, torch.tensor([[length - 1]]), *kind)
        by_length.append(floats(getattr(module, f"{prefix}inv_freq")))
    return table | {"frequencies": by_length if by_length[0] != by_length[-1] else by_length[:1]}


def case_of(file: Json, vision: bool = False) -> Json:
    """`layers` holds each layer's index in `tables`."""
    config = load(file, vision)
    code = importlib.import_module(type(config).__module__.replace("configuration_", "modeling_"))
    by_layer = [table_of(code, config, layer, vision) for layer in range(config.num_hidden_layers)]
    tables = [table for layer, table in enumerate(by_layer) if by_layer.index(table) == layer]
    return {
        "config": file,
        "vision": vision,
        "max_positions": getattr(config, "max_position_embeddings", 0),
        "layers": [tables.index(table) for table in by_layer],
        "tables": tables,
    }


def main() -> None:
    files = [file for scaling in SCALINGS for file in both_spellings(scaling)]
    files += [{"model_type": name} for name in TYPES.split()]
    files += [{"model_type": name} | settings for name, settings in OTHERS]
    cases = [case_of(file) for file in files] + [case_of(file, vision=True) for file in VISION]
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    OUTPUT.write_text(
        f'{{"lengths":{list(LENGTHS)},"coordinates":{list(COORDINATES)},"cases":[\n{lines}\n]}}\n',
        encoding="utf-8",
    )


if __name__ == "__main__":
    main()

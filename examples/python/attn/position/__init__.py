"""Position encoders: rotations and biases for `Spec.position`, and embeddings for `attn.add_positions`."""

from attn.position._biases import Alibi, T5Bias
from attn.position._embeddings import Cape, Embedding, Learned, Sinusoidal
from attn.position._rotations import (
    AxialRope,
    Coordinates,
    GroupedRope,
    NoPe,
    Rope,
    Rotation,
    SectionedRope,
    Segment,
)
from attn.position._scalings import DynamicNtk, Linear, Llama3, LongRope, Ntk, Proportional, Scaling, Yarn

__all__ = [
    "Alibi",
    "AxialRope",
    "Cape",
    "Coordinates",
    "DynamicNtk",
    "Embedding",
    "GroupedRope",
    "Learned",
    "Linear",
    "Llama3",
    "LongRope",
    "NoPe",
    "Ntk",
    "Proportional",
    "Rope",
    "Rotation",
    "Scaling",
    "SectionedRope",
    "Segment",
    "Sinusoidal",
    "T5Bias",
    "Yarn",
]

"""What is timed, against whom, and the speed that attn should reach."""

from dataclasses import dataclass, replace

OURS = "attn"
PYTORCH = "PyTorch"
FLEX = "FlexAttention"
ONNX_RUNTIME = "ONNX Runtime"
OPENVINO = "OpenVINO"
GGML = "ggml"
TRANSFORMERS = "transformers"
LLAMA_CPP = "llama.cpp"

KERNEL_PEERS = (PYTORCH, FLEX, ONNX_RUNTIME, OPENVINO, GGML)
MODEL_PEERS = (TRANSFORMERS, LLAMA_CPP)
EVERY_PEER = "the fastest peer"

DECODED_TOKENS = 16


@dataclass(frozen=True)
class Bar:
    rival: str
    speedup: float


@dataclass(frozen=True)
class Attention:
    """Causal attention of one sequence. The queries are the last positions."""

    heads: int
    kv_heads: int
    queries: int
    keys: int
    dim: int = 128
    element: str = "fp32"
    latent_values: int = 0  # if not 0, the values are this many of the keys' last channels
    window: int = 0
    documents: tuple[int, ...] = ()  # their lengths
    alibi: bool = False

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def value_dim(self) -> int:
        return self.latent_values or self.dim

    @property
    def is_decode(self) -> bool:
        return self.queries == 1

    def shrunk(self, factor: int) -> "Attention":
        documents = tuple(max(1, length // factor) for length in self.documents)
        keys = sum(documents) or max(2, self.keys // factor)
        window = self.window and max(1, self.window // factor)
        return replace(self, queries=min(self.queries, keys), keys=keys, window=window, documents=documents)

    def __str__(self) -> str:
        parts = [
            f"{self.element} {'decode' if self.is_decode else 'prefill'}",
            f"{self.heads}/{self.kv_heads} heads",
            f"{self.keys:,} tokens",
            f"d {self.dim}",
            self.latent_values and f"values in the last {self.latent_values} channels",
            self.window and f"window {self.window}",
            self.documents and f"{len(self.documents)} documents",
            self.alibi and "ALiBi",
        ]
        return ", ".join(str(part) for part in parts if part)


@dataclass(frozen=True)
class Model:
    """The default model reads a prompt. With `steps`, the tokens after it are timed instead, one a call."""

    prompt: int
    steps: int = 0

    @property
    def room(self) -> int:
        """The same for both cases, so that they can share a cache."""
        return self.prompt + DECODED_TOKENS

    def shrunk(self, factor: int) -> "Model":
        return replace(self, prompt=max(2, self.prompt // factor))

    def __str__(self) -> str:
        return f"the default model, {'a token after' if self.steps else 'prefill of'} {self.prompt:,} tokens"


@dataclass(frozen=True)
class Case:
    name: str
    work: Attention | Model
    bars: tuple[Bar, ...]
    peers: tuple[str, ...] = KERNEL_PEERS
    calls: int = 1  # in a turn. With several, the cost of calling from Python is taken off
    heat: str = ""  # a shorter case. Forms that it outclassed, if it ran, are left out of this one
    needs_bf16_instructions: bool = False  # for its bars to hold


PREFILL = Attention(8, 2, 4096, 4096)
MHA_DECODE = Attention(32, 32, 1, 16384)
GQA_DECODE = Attention(32, 8, 1, 65536)

AHEAD = (Bar(EVERY_PEER, 1.1),)
TWICE_PYTORCH = (Bar(PYTORCH, 2),)
TWICE_FLEX = (Bar(FLEX, 2),)
DECODE_BARS = (Bar(PYTORCH, 1.5), Bar(EVERY_PEER, 0.95))
MODEL_BARS = (Bar(TRANSFORMERS, 1.5), Bar(LLAMA_CPP, 0.9))

CASES = (
    Case("prefill-4k", PREFILL, TWICE_PYTORCH + AHEAD),
    Case("prefill-d64", Attention(9, 3, 4096, 4096, dim=64), TWICE_PYTORCH + AHEAD),
    Case("prefill-32k", Attention(2, 1, 32768, 32768), TWICE_PYTORCH + AHEAD, heat="prefill-4k"),
    Case("prefill-512", Attention(32, 8, 512, 512), AHEAD),
    Case("prefill-bf16", replace(PREFILL, element="bf16"), AHEAD, needs_bf16_instructions=True),
    Case("decode-mha", MHA_DECODE, DECODE_BARS),
    Case("decode-mha-bf16", replace(MHA_DECODE, element="bf16"), DECODE_BARS),
    Case("decode-gqa", GQA_DECODE, DECODE_BARS),
    Case("decode-gqa-bf16", replace(GQA_DECODE, element="bf16"), DECODE_BARS),
    Case("decode-mqa", Attention(32, 1, 1, 262144), TWICE_PYTORCH),
    Case("decode-mla", Attention(16, 1, 1, 65536, dim=576, latent_values=512), TWICE_PYTORCH),
    Case("window", replace(PREFILL, window=512), TWICE_FLEX, (FLEX,)),
    Case("documents", replace(PREFILL, documents=(700, 1500, 300, 1000, 596)), TWICE_FLEX, (FLEX,)),
    Case("alibi", replace(PREFILL, alibi=True), TWICE_FLEX, (FLEX,)),
    Case("tiny", Attention(8, 8, 1, 128, dim=64), TWICE_PYTORCH, (PYTORCH,), calls=2000),
    Case("model-prefill", Model(2048), MODEL_BARS, MODEL_PEERS),
    Case("model-decode", Model(2048, steps=DECODED_TOKENS), MODEL_BARS, MODEL_PEERS),
)

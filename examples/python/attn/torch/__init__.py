"""attn under PyTorch's autograd, and in transformers. CUDA tensors are not taken yet."""

from attn.torch._autograd import attend
from attn.torch._sdpa import scaled_dot_product_attention
from attn.torch._transformers import register

__all__ = ["attend", "register", "scaled_dot_product_attention"]

"""PyTorch's FlexAttention under `torch.compile`. The block mask is made beforehand."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention, noop_mask

from ..cases import Attention
from ..form import Form, Run, Setting
from ..operands import alibi_slopes, document_ids
from .pytorch import output, tensors
from .pytorch import version as version

BLOCK = 128


def block_mask(work: Attention, rows: int) -> BlockMask:
    if work.is_decode:  # without blocks, it would not split the keys among threads
        return create_block_mask(noop_mask, None, None, rows, work.keys, "cpu", BLOCK)
    documents = torch.from_numpy(document_ids(work)) if work.documents else None
    window = work.window

    def visible(_batch: Tensor, _head: Tensor, q: Tensor, k: Tensor) -> Tensor:
        if window:
            return (k <= q) & (q - k < window)
        return k <= q if documents is None else (k <= q) & (documents[q] == documents[k])

    if work.window or work.documents:
        return create_block_mask(visible, None, None, rows, work.keys, "cpu", BLOCK)
    # The diagonal's blocks, then the full ones. `create_block_mask` would fill a table of all pairs.
    blocks = torch.arange(-(-work.keys // BLOCK), dtype=torch.int32)
    diagonal = blocks[:, None].expand(-1, len(blocks)).contiguous()
    lists = [
        part[None, None] for part in (torch.ones_like(blocks), diagonal, blocks, diagonal.T.contiguous())
    ]
    return BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=BLOCK, mask_mod=visible, seq_lengths=(rows, work.keys))


def attention(work: Attention, setting: Setting, folded: bool) -> Run:
    q, k, v = tensors(work, setting, folded)
    slopes = torch.from_numpy(alibi_slopes(work.heads)).float()

    def alibi(score: Tensor, _batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return score - slopes[head] * (query - key)

    call = partial(
        torch.compile(flex_attention, dynamic=False, fullgraph=True),
        *(q, k, v),
        score_mod=alibi if work.alibi else None,
        block_mask=block_mask(work, q.shape[2]),
        enable_gqa=q.shape[1] != k.shape[1],
    )
    return Run(call, partial(output, work))


def forms(work: Attention, setting: Setting) -> Iterator[Form]:
    torch.compiler.reset()  # or after a few shapes it would stop compiling
    yield Form("as given", partial(attention, work, setting, folded=False), compiles=True)
    if work.is_decode and work.group > 1:
        yield Form("folded", partial(attention, work, setting, folded=True), compiles=True)

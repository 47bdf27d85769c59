"""Causal attention over whole packed sequences with the TPU's splash kernel."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from jevjax.backbones.blockwise import Keys, Queries, Ranges

_BLOCKS = ("q", "kv", "kv_compute", "q_dkv", "kv_dkv", "kv_dkv_compute", "q_dq", "kv_dq")


class _CausalMask(splash.CausalMask):
    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        """The library asks if each block is empty or full. Off the diagonal one entry tells, which saves minutes."""
        rows, columns = block
        return super().__getitem__(block) if rows == columns else np.array([[rows.start > columns.start]])


def splash_attention(queries: Queries, keys: Keys, values: Keys, ranges: Ranges, interpret: bool = False) -> Queries:
    _, length, heads, _ = queries.shape
    blocks: dict = {f"block_{name}": math.gcd(length, 512) for name in _BLOCKS}
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([_CausalMask((length, length))] * heads),
        block_sizes=splash.BlockSizes(**blocks),
        interpret=interpret,
    )
    segments = jnp.where(ranges[..., 1], ranges[..., 0], -1)
    heads_first = (x.swapaxes(1, 2) for x in (queries, keys, values))
    return jax.vmap(kernel)(*heads_first, splash.SegmentIds(segments, segments)).swapaxes(1, 2)

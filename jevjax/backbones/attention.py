"""Attention through each platform's fused kernel where it applies, and blockwise elsewhere.

The devices that share a sequence's tokens share its heads here, so that each has whole sequences to work on.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from grounding_core.layers import contract, map_heads
from jevjax.backbones.blockwise import Keys, Queries, Ranges, attend_blockwise, merge
from jevjax.backbones.per_device import mesh_axes, per_device, share_count

_HEADS = ("batch", None, "heads")
_cudnn = partial(jax.nn.dot_product_attention, scale=1.0, implementation="cudnn")


class Earlier(NamedTuple):
    """Cached keys and values, of which every query sees one range before its own."""

    keys: Keys
    values: Keys
    range: Int[Array, "2"]


def causal_attention(queries: Queries, keys: Keys, values: Keys, ranges: Ranges, earlier: Earlier | None) -> Queries:
    """The queries come scaled. As many queries as keys are the keys' own tokens, each seeing up to itself."""
    cuts = {"batch": mesh_axes("batch", len(queries)), "heads": mesh_axes("whole_heads", queries.shape[2])}
    # Every device needs the key heads of its own query heads.
    copies = math.lcm(keys.shape[2], share_count(cuts["heads"])) // keys.shape[2]
    if earlier and copies > 1:
        cuts["heads"], copies = mesh_axes("whole_heads", keys.shape[2]), 1
    inputs = [_HEADS, _HEADS, _HEADS, ("batch",), *([_HEADS, _HEADS, ()] if earlier else [])]
    keys, values = (jnp.repeat(x, copies, axis=2) for x in (keys, values))
    return per_device(_causal, cuts, inputs, [_HEADS])(queries, keys, values, ranges, *earlier or ())[0]


def full_attention(queries: Queries, keys: Keys, values: Keys) -> Queries:
    """Every query sees every key, over the few thousand patches of a picture. The queries come scaled."""
    if _has_cudnn(queries):
        return _cudnn(queries, keys, values)

    def attend(queries: Array, keys: Array, values: Array) -> Array:
        scores = contract("bqd,bkd->bqk", queries, keys, jnp.float32)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        summed = contract("bqk,bkd->bqd", weights.astype(values.dtype), values)
        return (summed / weights.sum(-1, keepdims=True)).astype(values.dtype)

    return jnp.moveaxis(map_heads(attend, *(jnp.moveaxis(x, 2, 0) for x in (queries, keys, values))), 0, 2)


def _causal(queries: Queries, keys: Keys, values: Keys, ranges: Ranges, *cached: Any) -> tuple[Queries]:
    earlier = Earlier(*cached) if cached else None
    attend = partial(attend_blockwise, block=256 if jax.default_backend() == "cpu" else 2048)

    def blockwise() -> Queries:
        own = attend(queries, keys, values, ranges)
        if earlier is None:
            return own[0]
        return merge(own, attend(queries, earlier.keys, earlier.values, jnp.where(ranges[..., 1:], earlier.range, 0)))

    if queries.shape[1] == keys.shape[1]:
        # Splash cannot be told to keep float32's precision.
        on_tpu = jax.default_backend() == "tpu" and queries.dtype == jnp.bfloat16
        if on_tpu and earlier is None and keys.shape[1] % 128 == 0:
            from jevjax.backbones.splash import splash_attention

            return (splash_attention(queries, keys, values, ranges),)
        if _has_cudnn(queries):
            # JAX's interface to cuDNN takes neither packed sequences nor a float32 denominator to merge by.
            plain = (ranges[..., 0] == 0).all() & (earlier is None or earlier.range[0] == earlier.range[1])
            return (jax.lax.cond(plain, lambda: _cudnn(queries, keys, values, is_causal=True), blockwise),)
    return (blockwise(),)


def _has_cudnn(queries: Queries) -> bool:
    """Heads wider than 128, as Qwen3.5's are, need Hopper."""
    if jax.default_backend() != "gpu" or queries.dtype != jnp.bfloat16 or queries.shape[-1] % 8:
        return False
    generation = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return queries.shape[-1] <= {"8": 128, "9": 256, "10": 128, "12": 128}.get(generation, 0)

"""Exact attention a block at a time, in memory linear in the length, forward and backward.

Each query sees one range of keys. That says causality, packing, padding and a cache's fill all at once, and blocks
outside the ranges are never visited.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from grounding_core.layers import MASKED, contract, squeezed

Queries = Float[Array, "batch queries heads width"]
Keys = Float[Array, "batch keys key_heads width"]
Ranges = Int[Array, "batch queries 2"]
"""The first key that a query sees, and the one after its last."""
Attended = tuple[Queries, Float[Array, "batch queries heads"]]
"""The result, and the log of its softmax's denominator. A query that sees nothing gives zeros."""


def attend_blockwise(queries: Queries, keys: Keys, values: Keys, ranges: Ranges, block: int) -> Attended:
    """softmax(q·k)·v, in blocks of at most `block` queries and keys. The queries come scaled."""
    (batch, length, heads, _), key_heads = queries.shape, keys.shape[2]
    (queries, query_block), (ranges, _) = _padded(queries, block), _padded(ranges, block)
    (keys, key_block), (values, _) = _padded(keys, block), _padded(values, block)
    blocks, group = queries.shape[1] // query_block, heads // key_heads

    def blocked(x: Array, heads: int) -> Float[Array, "blocks batch key_heads rows width"]:
        """The query heads that share a key head become rows of one product."""
        x = x.reshape(batch, blocks, query_block, heads, group, -1).transpose(1, 0, 3, 2, 4, 5)
        return x.reshape(blocks, batch, heads, query_block * group, -1)

    def unblocked(x: Array) -> Queries:
        x = x.reshape(blocks, batch, key_heads, query_block, -1).transpose(1, 0, 3, 2, 4)
        return x.reshape(batch, blocks * query_block, heads, -1)[:, :length]

    ranges = blocked(jnp.repeat(ranges, group, axis=1), 1)
    attended, log_sums = _attend(blocked(queries, key_heads), keys, values, ranges, key_block)
    return unblocked(attended), unblocked(log_sums)[..., 0]


def merge(first: Attended, second: Attended) -> Queries:
    """Attention over two sets of keys, from attention over each."""
    share = jax.nn.sigmoid(first[1] - second[1])[..., None]
    return (share * first[0] + (1 - share) * second[0]).astype(first[0].dtype)


def _padded(x: Array, block: int) -> tuple[Array, int]:
    count = -(-x.shape[1] // block)
    size = -(-x.shape[1] // count)
    return jnp.pad(x, [(0, 0), (0, count * size - x.shape[1]), *[(0, 0)] * (x.ndim - 2)]), size


def _visited(ranges: Int[Array, "batch 1 rows 2"], size: int) -> tuple[Int[Array, ""], Int[Array, ""]]:
    first, stop = ranges[..., 0], ranges[..., 1]
    return jnp.min(first, where=stop > first, initial=2**30) // size, -(-stop.max() // size)


def _key_block(keys: Keys, index: Int[Array, ""], size: int) -> Float[Array, "batch key_heads size width"]:
    return jax.lax.dynamic_slice_in_dim(keys, index * size, size, axis=1).swapaxes(1, 2)


def _seen(ranges: Int[Array, "batch 1 rows 2"], index: Int[Array, ""], size: int) -> Bool[Array, "batch 1 rows size"]:
    places = index * size + jnp.arange(size)
    return (ranges[..., :1] <= places) & (places < ranges[..., 1:])


@partial(jax.custom_vjp, nondiff_argnums=(4,))
def _attend(queries: Array, keys: Keys, values: Keys, ranges: Array, size: int) -> tuple[Array, Array]:
    def attend_block(block: tuple[Array, Array]) -> tuple[Array, Array]:
        queries, ranges = block

        def visit(index: Array, running: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            summed, total, peak = running
            scores = contract("bhqd,bhkd->bhqk", queries, _key_block(keys, index, size), jnp.float32)
            scores = jnp.where(_seen(ranges, index, size), scores, -jnp.inf)
            new_peak = jnp.maximum(peak, scores.max(-1, keepdims=True))
            weights, fade = jnp.exp(scores - new_peak), jnp.exp(peak - new_peak)
            added = contract(
                "bhqk,bhkd->bhqd", weights.astype(values.dtype), _key_block(values, index, size), "float32"
            )
            return fade * summed + added, fade * total + weights.sum(-1, keepdims=True), new_peak

        zeros = jnp.zeros(queries.shape, jnp.float32)
        start = zeros, zeros[..., :1], zeros[..., :1] + MASKED
        summed, total, peak = jax.lax.fori_loop(*_visited(ranges, size), visit, start)
        total = jnp.maximum(total, 1)  # The peak's own weight is one, unless no key was seen.
        return (summed / total).astype(queries.dtype), peak + jnp.log(total)

    return jax.lax.map(attend_block, (queries, ranges))


def _forward(queries: Array, keys: Keys, values: Keys, ranges: Array, size: int) -> tuple[tuple, tuple]:
    result = _attend(queries, keys, values, ranges, size)
    return result, (queries, keys, values, ranges, *result)


def _backward(size: int, saved: tuple, gradients: tuple[Array, Array]) -> tuple[Array, Keys, Keys, None]:
    """Each block's weights are made again from the saved denominators."""
    queries, keys, values, ranges, attended, log_sums = saved
    d_attended, d_log_sums = gradients
    baselines = (squeezed(d_attended).astype(jnp.float32) * squeezed(attended)).sum(-1).reshape(log_sums.shape)
    baselines -= d_log_sums

    def add_block(summed: Keys, added: Array, index: Array) -> Keys:
        added += _key_block(summed, index, size)
        return jax.lax.dynamic_update_slice_in_dim(summed, added.swapaxes(1, 2), index * size, axis=1)

    def query_block(d_keys_values: tuple[Keys, Keys], block: tuple[Array, ...]) -> tuple[tuple[Keys, Keys], Array]:
        queries, ranges, d_attended, log_sums, baselines = block

        def visit(index: Array, running: tuple[Array, Keys, Keys]) -> tuple[Array, Keys, Keys]:
            d_queries, d_keys, d_values = running
            key_block, value_block = _key_block(keys, index, size), _key_block(values, index, size)
            scores = contract("bhqd,bhkd->bhqk", queries, key_block, jnp.float32)
            weights = jnp.where(_seen(ranges, index, size), jnp.exp(scores - log_sums), 0)
            d_weights = contract("bhqd,bhkd->bhqk", d_attended, value_block, jnp.float32)
            weights, d_scores = (x.astype(keys.dtype) for x in (weights, weights * (d_weights - baselines)))
            return (
                d_queries + contract("bhqk,bhkd->bhqd", d_scores, key_block, jnp.float32),
                add_block(d_keys, contract("bhqk,bhqd->bhkd", d_scores, queries, jnp.float32), index),
                add_block(d_values, contract("bhqk,bhqd->bhkd", weights, d_attended, jnp.float32), index),
            )

        start = jnp.zeros(queries.shape, jnp.float32), *d_keys_values
        d_queries, d_keys, d_values = jax.lax.fori_loop(*_visited(ranges, size), visit, start)
        return (d_keys, d_values), d_queries.astype(queries.dtype)

    zeros = jnp.zeros(keys.shape, jnp.float32)
    blocks = queries, ranges, d_attended, log_sums, baselines
    (d_keys, d_values), d_queries = jax.lax.scan(query_block, (zeros, zeros), blocks)
    return d_queries, d_keys.astype(keys.dtype), d_values.astype(values.dtype), None


_attend.defvjp(_forward, _backward)

"""Matrix products in which each group of consecutive rows has a matrix of its own."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from grounding_core.layers import contract, precision_for
from grounding_core.padding import bucket

Sizes = Int[Array, " groups"]
Weights = Float[Array, "groups outputs inputs"]
_LARGEST_TILE = 1024


def grouped_product(rows: Float[Array, "rows inputs"], weights: Weights, sizes: Sizes) -> Float[Array, "rows outputs"]:
    """Zero for the rows after the last group. Off a TPU, `ragged_dot` may multiply every row by every matrix."""
    return jax.lax.platform_dependent(rows, weights, sizes, tpu=_ragged, default=_tiled)


def _ragged(rows: Array, weights: Weights, sizes: Sizes) -> Array:
    grouped = (jnp.arange(len(rows)) < sizes.sum())[:, None]
    product = jax.lax.ragged_dot(jnp.where(grouped, rows, 0), weights.swapaxes(1, 2), sizes, precision_for(rows))
    return jnp.where(grouped, product, 0)


def _over_tiles(step: Callable[..., Array], initial: Array, sizes: Sizes, tile: int, *arrays: Array) -> Array:
    """Folds `step(result, group, first row, *tiles)` over the groups in order. A tile is zero past its group's end."""
    counts, ends = -(-sizes // tile), sizes.cumsum()
    tiles_until = counts.cumsum()
    padded = [jnp.pad(x, [(0, tile), (0, 0)]) for x in arrays]

    def visit(index: Array, result: Array) -> Array:
        group = (tiles_until <= index).sum()
        first = (ends - sizes + tile * (index - tiles_until + counts))[group]
        own = (first + jnp.arange(tile) < ends[group])[:, None]
        tiles = (jnp.where(own, jax.lax.dynamic_slice_in_dim(x, first, tile), 0) for x in padded)
        return step(result, group, first, *tiles)

    return jax.lax.fori_loop(0, counts.sum(), visit, initial)


def _tile(rows: Array, sizes: Sizes) -> int:
    return min(bucket(len(rows) // len(sizes), 8), _LARGEST_TILE)


def _products(formula: str, rows: Array, weights: Weights, sizes: Sizes, width: int) -> Array:
    def write(result: Array, group: Array, first: Array, tile: Array) -> Array:
        product = contract(formula, tile, jax.lax.dynamic_index_in_dim(weights, group, keepdims=False))
        return jax.lax.dynamic_update_slice_in_dim(result, product, first, 0)

    tile = _tile(rows, sizes)
    return _over_tiles(write, jnp.zeros((len(rows) + tile, width), rows.dtype), sizes, tile, rows)[: len(rows)]


@jax.custom_vjp
def _tiled(rows: Array, weights: Weights, sizes: Sizes) -> Array:
    return _products("ri,oi->ro", rows, weights, sizes, weights.shape[1])


def _tiled_backward(inputs: tuple[Array, Weights, Sizes], upstream: Array) -> tuple[Array, Weights, None]:
    rows, weights, sizes = inputs

    def add(result: Weights, group: Array, _: Array, tile: Array, upstream_tile: Array) -> Weights:
        summed = result[group] + contract("ro,ri->oi", upstream_tile, tile, jnp.float32)
        return jax.lax.dynamic_update_index_in_dim(result, summed, group, 0)

    by_weights = _over_tiles(add, jnp.zeros(weights.shape, jnp.float32), sizes, _tile(rows, sizes), rows, upstream)
    return _products("ro,oi->ri", upstream, weights, sizes, rows.shape[1]), by_weights.astype(weights.dtype), None


_tiled.defvjp(lambda *inputs: (_tiled(*inputs), inputs), _tiled_backward)

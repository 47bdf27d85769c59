"""The gated delta rule, a chunk of tokens at a time.

Token by token it is S ← αS + β·k(v − αSᵀk)ᵀ and o = Sᵀq. Within a chunk, the values u = β(v − αSᵀk) that get written
depend on one another linearly, so one triangular inverse gives them all, and the rest is matrix products.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from grounding_core.layers import contract
from jevjax.backbones.per_device import mesh_axes, per_device

CHUNK = 64
"""Tokens. Each of the sequences that are packed into a row starts at a multiple of it."""

Tokens = Float[Array, "batch length heads width"]
Gates = Float[Array, "batch length heads"]
State = Float[Array, "batch heads key_width value_width"]


def delta_rule(
    queries: Tokens,
    keys: Tokens,
    values: Tokens,
    log_decay: Gates,
    beta: Gates,
    starts: Bool[Array, "batch chunks"],
    initial: State,
) -> tuple[Tokens, State]:
    """The outputs and the last state. A chunk that `starts` a sequence goes on from `initial`.

    Queries and keys may have fewer heads than the values. A token with a `log_decay` and `beta` of zero is passed over.
    """
    cuts = {"batch": mesh_axes("batch", len(keys)), "heads": mesh_axes("whole_heads", keys.shape[2])}
    tokens, state = ("batch", None, "heads"), ("batch", "heads")
    kernel = per_device(_chunked, cuts, [*[tokens] * 5, ("batch",), state], [tokens, state])
    return kernel(queries, keys, values, log_decay, beta, starts, initial)


def _chunked(
    queries: Tokens, keys: Tokens, values: Tokens, log_decay: Gates, beta: Gates, starts: Array, initial: State
) -> tuple[Tokens, State]:
    dtype, shape = values.dtype, values.shape
    to_value_heads = partial(jnp.repeat, repeats=values.shape[2] // keys.shape[2], axis=1)

    def chunks(x: Array) -> Float[Array, "chunks batch*heads chunk ..."]:
        """One axis for rows and heads, for the reason that `layers.squeezed` gives."""
        moved = jnp.moveaxis(x.reshape(len(x), -1, CHUNK, *x.shape[2:]), (1, 3), (0, 2))
        return moved.reshape(len(moved), -1, *moved.shape[3:])

    queries, keys, values, beta = map(chunks, (queries, keys, values, beta))
    causal = jnp.tri(CHUNK, dtype=bool)
    decay = contract("...j,ij->...i", chunks(log_decay), causal)

    fading = jnp.exp(jnp.where(causal, decay[..., :, None] - decay[..., None, :], -jnp.inf))
    reads = to_value_heads(contract("...id,...jd->...ij", queries, keys, jnp.float32)) * fading
    overlaps = to_value_heads(contract("...id,...jd->...ij", keys, keys, jnp.float32)) * fading * beta[..., None]
    writes = _unit_lower_inverse(overlaps) * beta[..., None, :]

    first = initial.reshape(-1, *initial.shape[2:])

    def step(state: Array, chunk: tuple[Array, ...]) -> tuple[Array, Array]:
        queries, keys, keys_across, values, reads, writes, decay, start = chunk
        state = jnp.where(start[:, None, None], first, state)
        since_start, until_end = jnp.exp(decay)[..., None], jnp.exp(decay[..., -1:] - decay)[..., None]
        recalled = since_start * contract("hck,hkv->hcv", keys, state, jnp.float32)
        written = contract("hij,hjv->hiv", writes, values - recalled, jnp.float32)
        output = since_start * contract("hck,hkv->hcv", queries, state, jnp.float32)
        output += contract("hij,hjv->hiv", reads, written, jnp.float32)
        added = contract("hkc,hcv->hkv", keys_across, until_end * written, jnp.float32)
        return since_start[:, -1:] * state + added, output.astype(dtype)

    inputs = (
        *map(to_value_heads, (queries, keys, keys.mT)),
        values,
        reads.astype(dtype),
        writes.astype(dtype),
        decay,
        starts.T.repeat(shape[2], axis=1),
    )
    state, outputs = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), first, inputs)
    outputs = outputs.reshape(len(outputs), shape[0], shape[2], CHUNK, -1)
    return jnp.moveaxis(outputs, (0, 2), (1, 3)).reshape(shape), state.reshape(initial.shape)


_product = partial(contract, "...ij,...jk->...ik")


@jax.custom_jvp
def _unit_lower_inverse(matrix: Float[Array, "*batch n n"]) -> Float[Array, "*batch n n"]:
    """(I + A)⁻¹ for the part A of `matrix` below its diagonal, from [[P, 0], [C, Q]]⁻¹ = [[P⁻¹, 0], [−Q⁻¹CP⁻¹, Q⁻¹]].

    LAPACK's solver takes many times as long over so many small matrices.
    """
    size, half = matrix.shape[-1], matrix.shape[-1] // 2
    if size > 16:
        upper, lower = _unit_lower_inverse(jnp.stack([matrix[..., :half, :half], matrix[..., half:, half:]]))
        corner = -_product(_product(lower, matrix[..., half:, :half]), upper)
        return jnp.block([[upper, jnp.zeros_like(upper)], [corner, lower]])
    # Smaller blocks are not worth cutting out: those of each size are doubled in place, all at once.
    rows, columns = np.indices((size, size))
    levels = np.where(rows > columns, np.frexp(rows ^ columns)[1], 0)
    inverse = jnp.eye(size) - jnp.where(levels == 1, matrix, 0)
    for level in range(2, size.bit_length()):
        inverse -= _product(_product(inverse, jnp.where(levels == level, matrix, 0)), inverse)
    return inverse


@_unit_lower_inverse.defjvp
def _inverse_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = _unit_lower_inverse(*primals)
    return inverse, -_product(_product(inverse, jnp.tril(tangents[0], -1)), inverse)

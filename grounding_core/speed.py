"""How fast this machine multiplies matrices."""

import timeit

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from grounding_core.layers import contract


def matmul_rate(dtype: DTypeLike, repeats: int) -> float:
    """The FLOPs a second of one device, at best."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jnp.sin(jnp.arange(size * size, dtype=jnp.float32)).reshape(size, size).astype(dtype)
    product = jax.jit(lambda matrix: contract("ij,jk->ik", matrix, matrix))
    return 2 * size**3 / min(timeit.repeat(lambda: product(matrix).block_until_ready(), number=1, repeat=repeats))

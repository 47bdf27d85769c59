"""Dropout from a hash of each entry's coordinates.

It fuses into the loop that computes the entry, where a counter-based generator would cost more than the attention
it thins out. And an example's masks depend on its own seed alone: not on padding, its batch or the mesh.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, UInt32


def _mix(seed: UInt32[Array, "..."], counter: Int[Array, "..."] | int) -> UInt32[Array, "..."]:
    """MurmurHash3's finaliser over a Weyl sequence."""
    bits = seed + (jnp.asarray(counter, jnp.uint32) + 1) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


@struct.dataclass
class Dropout:
    """A seed for each row of the leading axes. Without seeds nothing is dropped."""

    seeds: UInt32[Array, "*rows"] | None = None

    def at(self, place: Int[Array, ""] | int) -> "Dropout":
        """Independent masks for another place in the model."""
        return self if self.seeds is None else Dropout(_mix(self.seeds, place))

    def repeat(self, count: int) -> "Dropout":
        """Independent masks for `count` rows in place of each."""
        return self if self.seeds is None else Dropout(_mix(self.seeds[:, None], jnp.arange(count)).ravel())

    def __call__(self, x: Float[Array, "*shape"], rate: float) -> Float[Array, "*shape"]:
        if self.seeds is None or rate == 0:
            return x
        bits = self.seeds
        for size in x.shape[bits.ndim :]:
            bits = _mix(bits[..., None], jax.lax.iota(jnp.uint32, size))
        return jnp.where(bits >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)

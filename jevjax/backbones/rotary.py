"""Rotary position embeddings."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jevjax.backbones.config import TextConfig

Rotation = Float[Array, "#batch length 2 pairs"]
"""The cosine and the sine by which each pair of a head's channels turns."""


def _rotation(angles: Float[Array, "batch length pairs"]) -> Rotation:
    return jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=-2)


def _frequencies(pairs: int, theta: float) -> Float[np.ndarray, " pairs"]:
    return (theta ** -(np.arange(pairs) / pairs)).astype(np.float32)


def token_rotation(config: TextConfig, positions: Int[Array, "batch length 3"]) -> Rotation:
    """Interleaved mRoPE: the frequencies take turns to follow time, row and column, and time has those left over."""
    rope = config.rope_parameters
    index = np.arange(int(config.head_dim * rope.partial_rotary_factor) // 2)
    axis = np.where(index < 3 * np.array(rope.mrope_section)[index % 3], index % 3, 0)
    return _rotation(positions[..., axis] * _frequencies(len(index), rope.rope_theta))


def patch_rotation(places: Int[np.ndarray, "patches 2"], head_width: int) -> Rotation:
    """Half of the frequencies follow a patch's row, and half its column."""
    return _rotation(jnp.reshape(places[..., None] * _frequencies(head_width // 4, 1e4), (1, len(places), -1)))


def rotate(x: Float[Array, "batch length heads width"], rotation: Rotation) -> Float[Array, "batch length heads width"]:
    """Channel i pairs with channel i + pairs. The channels after those do not turn."""
    cos, sin, pairs = rotation[:, :, :1], rotation[:, :, 1:], rotation.shape[-1]
    first, second, rest = jnp.split(x, [pairs, 2 * pairs], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1).astype(x.dtype)

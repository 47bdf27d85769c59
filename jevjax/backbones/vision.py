"""Qwen3.5's vision tower, which sees one pair of frames at a time, and the parts that SmolVLM2's shares."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt8

from grounding_core.layers import Embedding, LayerNorm, Linear, contract, stacked, weight
from jevjax.backbones.attention import full_attention
from jevjax.backbones.config import TowerConfig, VisionConfig
from jevjax.backbones.rotary import Rotation, patch_rotation, rotate

Patches = Float[Array, "pairs patches width"]
EPSILON = 1e-6


def patches_of(
    frames: UInt8[Array, "pairs frames height width 3"], config: TowerConfig
) -> tuple[Patches, Int[np.ndarray, "patches 2"]]:
    """Pixels from −1 to 1, and each patch's row and column. Those of a token lie together, so merging is a reshape."""
    size, merged = config.patch_size, config.spatial_merge_size
    rows, columns = frames.shape[2] // size, frames.shape[3] // size
    down, across = (rows // merged, merged), (columns // merged, merged)
    pixels = frames.reshape(*frames.shape[:2], *down, size, *across, size, 3).transpose(0, 2, 5, 3, 6, 8, 1, 4, 7)
    places = np.indices((rows, columns)).reshape(2, *down, *across).transpose(1, 3, 2, 4, 0).reshape(-1, 2)
    return pixels.reshape(len(frames), rows * columns, -1) / 127.5 - 1, places


class PatchEmbedding(nn.Module):
    config: TowerConfig
    time_axis: tuple[int, ...]

    @nn.compact
    def __call__(self, pixels: Patches) -> Patches:
        config = self.config
        shape = (config.hidden_size, 3, *self.time_axis, *[config.patch_size] * 2)
        kernel = weight(self, "weight", nn.initializers.normal(pixels.shape[-1] ** -0.5), shape)
        bias = weight(self, "bias", nn.initializers.zeros, shape[:1]).astype(pixels.dtype)
        return contract("npi,oi->npo", pixels, kernel.reshape(len(kernel), -1)) + bias


class VisionBlock(nn.Module):
    config: TowerConfig

    @nn.compact
    def __call__(self, x: Patches, rotation: Rotation | None) -> tuple[Patches, None]:
        """SigLIP's has no rotation, and three projections in place of one."""
        config, width = self.config, self.config.hidden_size
        x = nn.with_logical_constraint(x, ("batch", None, None))
        normed, heads = LayerNorm(EPSILON, name="norm1")(x), (*x.shape[:2], -1, width // config.num_heads)
        if rotation is None:
            queries, keys, values = (Linear(width, (None, "embed"), name=name)(normed).reshape(heads) for name in "qkv")
            queries *= heads[-1] ** -0.5
        else:
            projected = Linear(3 * width, (None, "embed"), name="qkv")(normed).reshape(heads)
            queries, keys, values = jnp.split(projected, 3, axis=2)
            queries, keys = rotate(queries, rotation * heads[-1] ** -0.5), rotate(keys, rotation)
        attended = full_attention(queries, keys, values)
        x += Linear(width, ("embed", None), name="proj")(attended.reshape(x.shape))
        inner = Linear(config.intermediate_size, ("mlp", "embed"), name="linear_fc1")(
            LayerNorm(EPSILON, name="norm2")(x)
        )
        return x + Linear(width, ("embed", "mlp"), name="linear_fc2")(jax.nn.gelu(inner)), None


class Merger(nn.Module):
    """Makes one token of each square of patches."""

    config: VisionConfig

    @nn.compact
    def __call__(self, x: Patches) -> Float[Array, "pairs tokens out_width"]:
        x = LayerNorm(EPSILON, name="norm")(x).reshape(len(x), -1, self.config.spatial_merge_size**2 * x.shape[-1])
        x = jax.nn.gelu(Linear(x.shape[-1], ("mlp", "embed"), name="linear_fc1")(x), approximate=False)
        return Linear(self.config.out_hidden_size, ("embed", "mlp"), name="linear_fc2")(x)


class VisionTower(nn.Module):
    config: VisionConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, frames: UInt8[Array, "pairs 2 height width 3"]) -> Float[Array, "pairs tokens out_width"]:
        config, (pixels, places) = self.config, patches_of(frames, self.config)
        rows, columns = (places[-1] + 1).tolist()
        side = math.isqrt(config.num_position_embeddings)
        table = Embedding(side * side, config.hidden_size, name="pos_embed")(
            jnp.arange(side * side).reshape(side, side)
        )
        stretched = contract("ra,abd->rbd", _bilinear(rows, side), table)
        stretched = contract("cb,rbd->rcd", _bilinear(columns, side), stretched)

        x = PatchEmbedding(config, (config.temporal_patch_size,), name="patch_embed")(pixels.astype(self.dtype))
        x += stretched[places[:, 0], places[:, 1]].astype(self.dtype)
        rotation = patch_rotation(places, config.hidden_size // config.num_heads)
        x, _ = stacked(VisionBlock, config.depth)(config, name="blocks")(x, rotation)
        return Merger(config, name="merger")(x)


def _bilinear(count: int, side: int) -> Float[Array, "count side"]:
    """The weights that stretch `side` values to `count`, corner to corner."""
    return jnp.array(np.maximum(1 - np.abs(np.linspace(0, side - 1, count)[:, None] - np.arange(side)), 0), jnp.float32)

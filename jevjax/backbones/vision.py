"""Qwen3.5's vision tower, which sees one pair of frames at a time."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from grounding_core.layers import Embedding, LayerNorm, Linear, contract, stacked, weight
from jevjax.backbones.attention import full_attention
from jevjax.backbones.config import VisionConfig
from jevjax.backbones.rotary import Rotation, patch_rotation, rotate

Patches = Float[Array, "pairs patches width"]
_EPSILON = 1e-6


class PatchEmbedding(nn.Module):
    config: VisionConfig

    @nn.compact
    def __call__(self, pixels: Patches) -> Patches:
        config = self.config
        shape = (config.hidden_size, config.in_channels, config.temporal_patch_size, *[config.patch_size] * 2)
        kernel = weight(self, "weight", nn.initializers.normal(pixels.shape[-1] ** -0.5), shape)
        bias = weight(self, "bias", nn.initializers.zeros, shape[:1]).astype(pixels.dtype)
        return contract("npi,oi->npo", pixels, kernel.reshape(len(kernel), -1)) + bias


class VisionBlock(nn.Module):
    config: VisionConfig

    @nn.compact
    def __call__(self, x: Patches, rotation: Rotation) -> tuple[Patches, None]:
        config, width = self.config, self.config.hidden_size
        x = nn.with_logical_constraint(x, ("batch", None, None))
        projected = Linear(3 * width, (None, "embed"), name="qkv")(LayerNorm(_EPSILON, name="norm1")(x))
        queries, keys, values = rearrange(projected, "n p (three h d) -> three n p h d", three=3, h=config.num_heads)
        attended = full_attention(rotate(queries, rotation * queries.shape[-1] ** -0.5), rotate(keys, rotation), values)
        x += Linear(width, ("embed", None), name="proj")(attended.reshape(x.shape))
        inner = Linear(config.intermediate_size, ("mlp", "embed"), name="linear_fc1")(
            LayerNorm(_EPSILON, name="norm2")(x)
        )
        return x + Linear(width, ("embed", "mlp"), name="linear_fc2")(jax.nn.gelu(inner)), None


class Merger(nn.Module):
    """Makes one token of each square of patches."""

    config: VisionConfig

    @nn.compact
    def __call__(self, x: Patches) -> Float[Array, "pairs tokens out_width"]:
        x = rearrange(
            LayerNorm(_EPSILON, name="norm")(x), "n (t p) d -> n t (p d)", p=self.config.spatial_merge_size**2
        )
        x = jax.nn.gelu(Linear(x.shape[-1], ("mlp", "embed"), name="linear_fc1")(x), approximate=False)
        return Linear(self.config.out_hidden_size, ("embed", "mlp"), name="linear_fc2")(x)


class VisionTower(nn.Module):
    config: VisionConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, frames: UInt8[Array, "pairs 2 height width 3"]) -> Float[Array, "pairs tokens out_width"]:
        config, size, merged = self.config, self.config.patch_size, self.config.spatial_merge_size
        rows, columns = frames.shape[2] // size, frames.shape[3] // size
        # The patches of a square lie together, so that merging them is a reshape.
        pattern = "n t (h a y) (w b x) c -> n (h w a b) (c t y x)"
        pixels = rearrange(frames, pattern, a=merged, b=merged, y=size, x=size)
        places = rearrange(np.indices((rows, columns)), "two (h a) (w b) -> (h w a b) two", a=merged, b=merged)

        side = math.isqrt(config.num_position_embeddings)
        table = Embedding(side * side, config.hidden_size, name="pos_embed")(
            jnp.arange(side * side).reshape(side, side)
        )
        stretched = contract("ra,abd->rbd", _bilinear(rows, side), table)
        stretched = contract("cb,rbd->rcd", _bilinear(columns, side), stretched)

        x = PatchEmbedding(config, name="patch_embed")((pixels / 127.5 - 1).astype(self.dtype))
        x += stretched[places[:, 0], places[:, 1]].astype(self.dtype)
        rotation = patch_rotation(places, config.hidden_size // config.num_heads)
        x, _ = stacked(VisionBlock, config.depth)(config, name="blocks")(x, rotation)
        return Merger(config, name="merger")(x)


def _bilinear(count: int, side: int) -> Float[Array, "count side"]:
    """The weights that stretch `side` values to `count`, corner to corner."""
    return jnp.array(np.maximum(1 - np.abs(np.linspace(0, side - 1, count)[:, None] - np.arange(side)), 0), jnp.float32)

"""SmolVLM2's vision tower. It sees each frame alone, and a pair's tokens are the mean of its two frames'."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt8

from grounding_core.layers import Embedding, LayerNorm, Linear, stacked
from jevjax.backbones.config import SiglipConfig
from jevjax.backbones.vision import EPSILON, PatchEmbedding, VisionBlock, patches_of


class SiglipTower(nn.Module):
    config: SiglipConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, frames: UInt8[Array, "pairs 2 height width 3"]) -> Float[Array, "pairs tokens out_width"]:
        config, side = self.config, self.config.image_size // self.config.patch_size
        pixels, places = patches_of(frames.reshape(-1, 1, *frames.shape[2:]), config)
        row, column = (_nearest_below(axis, side) for axis in places.T)
        x = PatchEmbedding(config, (), name="patch_embed")(pixels.astype(self.dtype))
        x += Embedding(side * side, config.hidden_size, name="pos_embed")(row * side + column).astype(self.dtype)
        x, _ = stacked(VisionBlock, config.depth)(config, name="blocks")(x, None)
        x = LayerNorm(EPSILON, name="norm")(x).reshape(len(frames), 2, -1, config.spatial_merge_size**2 * x.shape[-1])
        return Linear(config.out_hidden_size, ("embed", "mlp"), use_bias=False, name="connector")(x.mean(1))


def _nearest_below(places: Int[np.ndarray, " patches"], side: int) -> Int[Array, " patches"]:
    """The place in a table of `side` entries that spans the frame. In float32, as transformers rounds."""
    shares = places.astype(np.float32) * (np.float32(1) / np.float32(places.max() + 1))
    return jnp.asarray(np.searchsorted((np.arange(1, side) / side).astype(np.float32), shares, side="right"))

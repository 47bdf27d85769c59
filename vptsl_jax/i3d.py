"""I3D (Carreira and Zisserman, 2017): Inception-v1 over space and time, up to its pooled features.

Parameters have the names and the layout of `rgb_imagenet.pt` in piergiaj/pytorch-i3d.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from grounding_core.layers import Params, weight

Volume = Float[Array, "batch time height width channels"]

FEATURE_WIDTH = 1024
# The channels of b0, b1a, b1b, b2a, b2b and b3b.
_BLOCKS = {
    "3b": (64, 96, 128, 16, 32, 32),
    "3c": (128, 128, 192, 32, 96, 64),
    "4b": (192, 96, 208, 16, 48, 64),
    "4c": (160, 112, 224, 24, 64, 64),
    "4d": (128, 128, 256, 24, 64, 64),
    "4e": (112, 144, 288, 32, 64, 64),
    "4f": (256, 160, 320, 32, 128, 128),
    "5b": (256, 160, 320, 32, 128, 128),
    "5c": (384, 192, 384, 48, 128, 128),
}
_POOL_BEFORE = {"3b": ((1, 3, 3), (1, 2, 2)), "4b": ((3, 3, 3), (2, 2, 2)), "5b": ((2, 2, 2), (2, 2, 2))}


class Convolution(nn.Module):
    channels: int
    size: int
    stride: int

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        init = nn.initializers.he_normal(in_axis=1, out_axis=0)
        kernel = weight(self, "weight", init, (self.channels, x.shape[-1], *[self.size] * 3))
        layout = ("NTHWC", "OITHW", "NTHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, [self.stride] * 3, "SAME", dimension_numbers=layout, precision=jax.lax.Precision.HIGHEST
        )


class FrozenBatchNorm(nn.Module):
    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        scale, variance = (weight(self, name, nn.initializers.ones, x.shape[-1:]) for name in ("weight", "running_var"))
        bias, mean = (weight(self, name, nn.initializers.zeros, x.shape[-1:]) for name in ("bias", "running_mean"))
        return (x - mean) * (scale * jax.lax.rsqrt(variance + 1e-3)) + bias


class Unit(nn.Module):
    channels: int
    size: int = 1
    stride: int = 1

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        return nn.relu(FrozenBatchNorm(name="bn")(Convolution(self.channels, self.size, self.stride, name="conv3d")(x)))


class Mixed(nn.Module):
    channels: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        b0, b1a, b1b, b2a, b2b, b3b = self.channels
        branches = [
            Unit(b0, name="b0")(x),
            Unit(b1b, 3, name="b1b")(Unit(b1a, name="b1a")(x)),
            Unit(b2b, 3, name="b2b")(Unit(b2a, name="b2a")(x)),
            Unit(b3b, name="b3b")(nn.max_pool(x, (3, 3, 3), padding="SAME")),
        ]
        return jnp.concatenate(branches, axis=-1)


class I3D(nn.Module):
    @nn.compact
    def __call__(self, clips: Float[Array, "batch time height width 3"]) -> Float[Array, "batch 1024"]:
        """The mean of `Mixed_5c` over time and space, for RGB values in [−1, 1]."""
        x = nn.max_pool(Unit(64, 7, 2, name="Conv3d_1a_7x7")(clips), (1, 3, 3), (1, 2, 2), "SAME")
        x = Unit(192, 3, name="Conv3d_2c_3x3")(Unit(64, name="Conv3d_2b_1x1")(x))
        for block, channels in _BLOCKS.items():
            if block in _POOL_BEFORE:
                x = nn.max_pool(x, *_POOL_BEFORE[block], "SAME")
            x = Mixed(channels, name=f"Mixed_{block}")(x)
        return x.mean(axis=(1, 2, 3))


def init_i3d(key: jax.Array) -> Params:
    return I3D().init(key, jnp.zeros((1, 1, 1, 1, 3)))["params"]

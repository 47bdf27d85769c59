"""The small parts of the language model."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from grounding_core.layers import Axes, Linear, squeezed, weight
from jevjax.backbones.config import TextConfig

Hidden = Float[Array, "batch length width"]


def projection(config: TextConfig, width: int, axes: Axes, name: str) -> Linear:
    return Linear(width, axes, use_bias=False, init_weight=nn.initializers.normal(config.initializer_range), name=name)


def spread(x: Float[Array, "batch length width"], last_axis: str | None = None) -> Float[Array, "batch length width"]:
    """Keeps activations divided by row and token, so that it is the weights that travel between devices."""
    return nn.with_logical_constraint(x, ("batch", "length", last_axis))


class RMSNorm(nn.Module):
    epsilon: float
    offset: float
    """What is added to the stored scales."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        stored = weight(self, "weight", nn.initializers.constant(1 - self.offset), x.shape[-1:])
        wide = squeezed(x).astype(jnp.float32)
        normed = wide * jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + self.epsilon)
        return (normed * (self.offset + stored.astype(jnp.float32))).astype(x.dtype).reshape(x.shape)


def norm(config: TextConfig, name: str) -> RMSNorm:
    return RMSNorm(config.rms_norm_eps, config.norm_offset, name=name)


class GatedMLP(nn.Module):
    config: TextConfig
    width: int

    @nn.compact
    def __call__(self, x: Hidden) -> Hidden:
        gate, up = (projection(self.config, self.width, ("mlp", "embed"), name)(x) for name in ("gate_proj", "up_proj"))
        return projection(self.config, x.shape[-1], ("embed", "mlp"), "down_proj")(
            spread(jax.nn.silu(gate) * up, "mlp")
        )

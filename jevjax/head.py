"""The one head that scores both time intervals and written options."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from grounding_core.layers import Linear, weight


class DecisionHead(nn.Module):
    width: int = 512
    scale: float = 10.0

    @nn.compact
    def __call__(
        self, states: Float[Array, "*batch readouts hidden"], deciders: Int[Array, "*batch readouts"]
    ) -> Float[Array, "*batch readouts"]:
        """scale · cos(q(decide state), k(option state)) + bias. `deciders` gives each option's `<|decide|>` readout."""
        queries, keys = (_unit_length(Linear(self.width, name=name)(states.astype(jnp.float32))) for name in "qk")
        cosines = (jnp.take_along_axis(queries, deciders[..., None], axis=-2) * keys).sum(-1)
        return self.scale * cosines + weight(self, "bias", nn.initializers.zeros, ())


def _unit_length(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """x / max(‖x‖, 1e-6), with a finite gradient at zero."""
    return x / jnp.sqrt(jnp.maximum(jnp.square(x).sum(-1, keepdims=True), 1e-12))

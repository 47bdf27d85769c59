"""From start and end logits to a span of cues."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from grounding_core.layers import MASKED


def best_span(
    start_logits: Float[Array, "*batch cues"], end_logits: Float[Array, "*batch cues"], mask: Bool[Array, "*batch cues"]
) -> tuple[Int[Array, "*batch"], Int[Array, "*batch"]]:
    """The first and last cue of the likeliest span that runs forwards, in time linear in the cues."""
    starts, ends = jnp.where(mask, start_logits, MASKED), jnp.where(mask, end_logits, MASKED)
    last = jnp.argmax(jax.lax.cummax(starts, axis=starts.ndim - 1) + ends, axis=-1)
    return jnp.argmax(jnp.where(jnp.arange(starts.shape[-1]) <= last[..., None], starts, MASKED), axis=-1), last

"""VPTSL's losses, a value for each question."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from grounding_core.layers import cross_entropy, masked_mean
from vptsl_jax.decoder import log_total

PerCue = Float[Array, "*batch cues"]


def span_loss(
    start_logits: PerCue,
    end_logits: PerCue,
    start_targets: PerCue,
    end_targets: PerCue,
    mask: Bool[Array, "*batch cues"],
) -> Float[Array, "*batch"]:
    """Equation 12: the mean of the start's and the end's cross-entropy, each over all the cues of the video."""
    return (cross_entropy(start_logits, start_targets, mask) + cross_entropy(end_logits, end_targets, mask)) / 2


def joint_span_loss(
    start_logits: PerCue,
    end_logits: PerCue,
    start_targets: PerCue,
    end_targets: PerCue,
    mask: Bool[Array, "*batch cues"],
) -> Float[Array, "*batch"]:
    """The cross-entropy over all spans at once. A span's score is a sum, so the targets' marginals are enough."""
    scored = jnp.sum(start_targets * start_logits + end_targets * end_logits, axis=-1, where=mask)
    return jnp.where(mask.any(-1), log_total(start_logits, end_logits, mask) - scored, 0)


def highlight_loss(
    logits: Float[Array, "*batch positions"],
    labels: Float[Array, "*batch positions"],
    mask: Bool[Array, "*batch positions"],
) -> Float[Array, "*batch"]:
    """Equation 5: binary cross-entropy over the real positions, in which a positive counts twice."""
    return masked_mean(-2 * labels * jax.nn.log_sigmoid(logits) - (1 - labels) * jax.nn.log_sigmoid(-logits), mask)

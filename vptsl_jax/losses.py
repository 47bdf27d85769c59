"""VPTSL's two losses, a value for each question."""

import jax
from jaxtyping import Array, Bool, Float

from grounding_core.layers import cross_entropy, masked_mean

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


def highlight_loss(
    logits: Float[Array, "*batch positions"],
    labels: Float[Array, "*batch positions"],
    mask: Bool[Array, "*batch positions"],
) -> Float[Array, "*batch"]:
    """Equation 5: binary cross-entropy over the real positions, in which a positive counts twice."""
    return masked_mean(-2 * labels * jax.nn.log_sigmoid(logits) - (1 - labels) * jax.nn.log_sigmoid(-logits), mask)

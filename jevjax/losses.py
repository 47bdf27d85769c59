"""VideoJev's losses. Labels, durations and masks have the logits' shape."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from grounding_core.layers import cross_entropy, masked_mean
from grounding_core.loss import Loss

PerCandidate = Float[Array, "*questions candidates"]
Mask = Bool[Array, "*questions candidates"]


def interval_loss(logits: PerCandidate, labels: PerCandidate, mask: Mask) -> Float[Array, "*questions"]:
    """The mean binary cross-entropy of a question's candidates."""
    return masked_mean(optax.sigmoid_binary_cross_entropy(logits, labels), mask)


def soft_iou_loss(
    logits: PerCandidate, labels: PerCandidate, durations: PerCandidate, mask: Mask
) -> Float[Array, "*questions"]:
    """1 − Σ d·p·y / Σ d·(y + p·(1 − y)); zero where no candidate is positive."""
    probabilities, durations = jax.nn.sigmoid(logits), jnp.where(mask, durations, 0)
    overlap = (durations * probabilities * labels).sum(-1)
    union = (durations * (labels + probabilities * (1 - labels))).sum(-1)
    has_positive = (durations * labels).sum(-1) > 0
    return jnp.where(has_positive, 1 - overlap / jnp.where(has_positive, union, 1), 0)


def decision_loss(
    logits: PerCandidate,
    labels: PerCandidate,
    durations: PerCandidate,
    mask: Mask,
    is_choice: Bool[Array, "*questions"],
    soft_iou_weight: float,
) -> Loss:
    """Summed over the questions: BCE + w · soft IoU for grounding, and cross-entropy for a choice."""
    choices, intervals = mask & is_choice[..., None], mask & ~is_choice[..., None]
    parts = {
        "interval": interval_loss(logits, labels, intervals).sum(),
        "choice": cross_entropy(logits, labels, choices).sum(),
        "soft_iou": soft_iou_loss(logits, labels, durations, intervals).sum(),
    }
    return Loss(parts["interval"] + parts["choice"] + soft_iou_weight * parts["soft_iou"], mask.any(-1).sum(), parts)

"""From start and end logits to spans of cues. A span's probability goes with exp(start + end)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from grounding_core.layers import MASKED

PerCue = Float[Array, "*batch cues"]
Mask = Bool[Array, "*batch cues"]


def best_span(
    start_logits: Float[Array, "*batch cues"], end_logits: Float[Array, "*batch cues"], mask: Bool[Array, "*batch cues"]
) -> tuple[Int[Array, "*batch"], Int[Array, "*batch"]]:
    """The first and last cue of the likeliest span that runs forwards, in time linear in the cues."""
    starts, ends = jnp.where(mask, start_logits, MASKED), jnp.where(mask, end_logits, MASKED)
    last = jnp.argmax(jax.lax.cummax(starts, axis=starts.ndim - 1) + ends, axis=-1)
    return jnp.argmax(jnp.where(jnp.arange(starts.shape[-1]) <= last[..., None], starts, MASKED), axis=-1), last


def _finishes(end_logits: PerCue, mask: Mask) -> PerCue:
    """For each cue, the log of the summed weight of all ends from there on."""
    return jax.lax.cumlogsumexp(jnp.where(mask, end_logits, MASKED), axis=mask.ndim - 1, reverse=True)


def log_total(start_logits: PerCue, end_logits: PerCue, mask: Mask) -> Float[Array, "*batch"]:
    """log Σ exp(start + end) over the spans that run forwards."""
    return jax.nn.logsumexp(jnp.where(mask, start_logits + _finishes(end_logits, mask), MASKED), axis=-1)


def span_marginals(start_logits: PerCue, end_logits: PerCue, mask: Mask) -> tuple[PerCue, PerCue]:
    """The probability that each cue is the first of the span, and the last."""
    begun = jax.lax.cumlogsumexp(jnp.where(mask, start_logits, MASKED), axis=mask.ndim - 1)
    first, last = start_logits + _finishes(end_logits, mask), end_logits + begun
    return jax.nn.softmax(first, where=mask), jax.nn.softmax(last, where=mask)


def spread_spans(
    start_logits: Float[Array, " cues"], end_logits: Float[Array, " cues"], mask: Bool[Array, " cues"], count: int = 512
) -> tuple[Int[Array, " count"], Int[Array, " count"]]:
    """Spans in proportion to their probability, at the quantiles of a golden-ratio lattice, so with no randomness."""
    points, final = jnp.arange(count) + 0.5, mask.sum() - 1
    starts, finishes = span_marginals(start_logits, end_logits, mask)[0], _finishes(end_logits, mask)
    firsts = jnp.minimum(jnp.searchsorted(jnp.cumsum(starts), points / count), final)
    lasts = jnp.searchsorted(-finishes, -finishes[firsts] - jnp.log(points * (5**0.5 - 1) / 2 % 1), side="right") - 1
    return firsts, jnp.clip(lasts, firsts, final)


def overlaps(
    spans: Float[np.ndarray, "spans 2"], others: Float[np.ndarray, "others 2"]
) -> Float[np.ndarray, "spans others"]:
    """IoU. Two equal instants have one."""
    (starts, ends), (other_starts, other_ends) = spans.T[..., None], others.T
    common = np.maximum(np.minimum(ends, other_ends) - np.maximum(starts, other_starts), 0)
    reach = np.maximum(ends, other_ends) - np.minimum(starts, other_starts)
    return np.divide(common, reach, out=np.ones(reach.shape), where=reach > 0)


def ranked_spans(
    times: Float[np.ndarray, "cues 2"], spans: Int[np.ndarray, "count 2"], lead: Sequence[int] | None, top_k: int
) -> list[tuple[int, int, float]]:
    """Up to `top_k` of the `spread_spans` that share no cue, by their expected IoU, after `lead` if it is given."""
    likely, counts = np.unique(spans, axis=0, return_counts=True)
    candidates = likely if lead is None else np.vstack([lead, likely])
    expected = overlaps(times[candidates, [0, 1]], times[likely, [0, 1]]) @ (counts / len(spans))
    ranked: list[tuple[int, int, float]] = []
    for index in [*([] if lead is None else [0]), *np.argsort(-expected, kind="stable")]:
        first, last = candidates[index].tolist()
        if len(ranked) < top_k and all(last < taken[0] or taken[1] < first for taken in ranked):
            ranked.append((first, last, float(expected[index])))
    return ranked

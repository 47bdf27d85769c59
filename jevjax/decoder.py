"""From interval logits to spans: Kadane's algorithm on the device, and the boundary repair on the host."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from grounding_core.records import Span

PerCell = Float[Array, "*batch cells"]
Mask = Bool[Array, "*batch cells"]
CLEARLY_OUTSIDE = -3.0
"""A gain: the odds are a twentieth of the threshold's."""


class Run(NamedTuple):
    """Neighbouring cells, both ends included, and the sum of their gains."""

    first: Int[Array, "*batch"]
    last: Int[Array, "*batch"]
    gain: Float[Array, "*batch"]


def cell_gains(logits: PerCell, mask: Mask, threshold: float | Float[Array, ""], smooth: int = 1) -> PerCell:
    """The moving average over `smooth` cells, repeating the edges, less logit(threshold). Padding comes last."""
    if smooth > 1:
        places, last = jnp.arange(logits.shape[-1]), mask.sum(-1, keepdims=True) - 1
        shifts = range(-(smooth // 2), smooth // 2 + 1)
        logits = jnp.stack(
            [jnp.take_along_axis(logits, jnp.clip(places + shift, 0, last), -1) for shift in shifts]
        ).mean(0)
    return logits - (jnp.log(threshold) - jnp.log(1 - threshold))


def kadane(gains: PerCell, mask: Mask) -> Run:
    """The run of unmasked cells with the largest sum. Of equals, the one that ends first, and then the shortest."""

    def step(runs: tuple[Run, Run], cell: tuple[Array, Array]) -> tuple[tuple[Run, Run], None]:
        (current, best), (index, gain) = runs, cell
        restart = current.gain <= 0
        first, before = jnp.where(restart, index, current.first), jnp.where(restart, 0, current.gain)
        current = Run(first, jnp.full_like(first, index), before + gain)
        better = current.gain > best.gain
        return (current, jax.tree.map(lambda new, old: jnp.where(better, new, old), current, best)), None

    gains = jnp.moveaxis(jnp.where(mask, gains, -jnp.inf), -1, 0)
    zeros = jnp.zeros(gains.shape[1:], jnp.int32)
    nothing = Run(zeros, zeros, jnp.full(zeros.shape, -jnp.inf, gains.dtype))
    return jax.lax.scan(step, (nothing, nothing), (jnp.arange(len(gains), dtype=jnp.int32), gains))[0][1]


def top_runs(gains: PerCell, mask: Mask, count: int) -> Run:
    """The best run, then the best among the cells left, and so on, along a new last axis. After all, a gain of −∞."""

    def take(free: Mask, _: None) -> tuple[Mask, Run]:
        run, places = kadane(gains, free), jnp.arange(gains.shape[-1])
        return free & ((places < run.first[..., None]) | (places > run.last[..., None])), run

    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), jax.lax.scan(take, mask, length=count)[1])


def occurrences(gains: PerCell, mask: Mask, count: int) -> Run:
    """`top_runs` that cross no cell which is clearly outside. The best run of all may bridge two occurrences."""
    return top_runs(gains, mask & (gains > CLEARLY_OUTSIDE), count)


def repair(raw: Span, gains: Float[np.ndarray, " cells"], bounds: Float[np.ndarray, "cells 2"]) -> Span:
    """Whole seconds within the video. Ends that round to the same second give way to the better second beside it."""
    duration = float(bounds[-1, 1])
    start, end = map(round, raw)
    if start == end:

        def merit(second: int) -> tuple[float, float, int]:
            overlaps = np.maximum(np.minimum(bounds[:, 1], second + 1) - np.maximum(bounds[:, 0], second), 0)
            return math.fsum(gains * overlaps), -abs(second + 0.5 - sum(raw) / 2), -second

        start = max((second for second in (end - 1, end) if 0 <= second < duration), key=merit)
        end = start + 1
    return float(start), min(float(end), duration)

"""From an answer's times to its cues and to the positions of the visual features."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from grounding_core.records import Cue, Span
from vptsl_jax.decoder import overlaps


def answer_cues(cues: Sequence[Cue], span: Span) -> tuple[int, int]:
    """Algorithm 1: the first cue with the nearest start, and from there on the last with the nearest end."""
    first = min(range(len(cues)), key=lambda index: abs(cues[index].start - span[0]))
    return first, min(reversed(range(first, len(cues))), key=lambda index: abs(cues[index].end - span[1]))


def near_answers(cues: Sequence[Cue], first: int, last: int) -> Float[np.ndarray, "2 cues"]:
    """Where spans start and end when each counts by its IoU¹² with the answer: people disagree on exact boundaries."""
    times, reach = np.array([(cue.start, cue.end) for cue in cues]), min(last - first + 2, 256)
    firsts, lasts = (np.arange(max(cue - reach, 0), min(cue + reach + 1, len(cues))) for cue in (first, last))
    spans = np.stack(np.meshgrid(firsts, lasts), axis=-1).reshape(-1, 2)
    spans = spans[spans[:, 0] <= spans[:, 1]]
    weights = (
        overlaps(times[spans, [0, 1]], times[[[first, last]], [0, 1]])[:, 0] ** 12
        + (spans == (first, last)).all(1) * 1e-9
    )
    return np.stack([np.bincount(ends, weights, len(cues)) for ends in spans.T]) / weights.sum()


def _cell_edges(seconds: int, positions: int) -> np.ndarray:
    return np.linspace(0, seconds, min(seconds, positions) + 1).round().astype(int)


def pool_features(features: Float[np.ndarray, "seconds width"], positions: int) -> Float[np.ndarray, "pooled width"]:
    """At most `positions` vectors, each the mean of a run of seconds."""
    edges = _cell_edges(len(features), positions)
    return (np.add.reduceat(features, edges[:-1]) / np.diff(edges)[:, None]).astype(np.float32)


def highlight_labels(
    spans: Sequence[Span], seconds: int, positions: int, extension: float
) -> Bool[np.ndarray, " pooled"]:
    """The pooled positions whose time meets a span, once it has grown by `extension` of its length on each side."""
    edges = _cell_edges(seconds, positions)
    starts, ends = np.array(spans).T[..., None]
    margins = extension * (ends - starts)
    return ((edges[1:] > starts - margins) & (edges[:-1] < ends + margins)).any(axis=0)

"""From an answer's times to its cues and to the positions of the visual features."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from grounding_core.records import Cue, Span


def answer_cues(cues: Sequence[Cue], span: Span) -> tuple[int, int]:
    """Algorithm 1: the first cue with the nearest start, and from there on the last with the nearest end."""
    first = min(range(len(cues)), key=lambda index: abs(cues[index].start - span[0]))
    return first, min(reversed(range(first, len(cues))), key=lambda index: abs(cues[index].end - span[1]))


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

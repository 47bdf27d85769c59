"""What asking a video gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from grounding_core.padding import bucket, pad_to
from grounding_core.records import Question, ScoredSpan, Span
from grounding_core.showing.finding import Finding, Showable
from jevjax.decoder import Run, cell_gains, occurrences, repair, top_runs
from jevjax.timeline import Timeline

PerCandidate = Float[np.ndarray, " candidates"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Result(Showable):
    id: str
    query: str
    confidence: float
    """The chosen option's probability, or the mean probability of the interval's cells."""
    probabilities: PerCandidate = field(repr=False)
    logits: PerCandidate = field(repr=False)
    timeline: Timeline = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        fields = {
            name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()
        }
        timeline = fields.pop("timeline")
        return {
            "id": self.id,
            "task": type(self).__name__.lower(),
            **fields,
            "fps": timeline.fps,
            "frame_size": timeline.size,
        }


@dataclass(frozen=True, kw_only=True, eq=False)
class Grounding(Result):
    """When something happens. Each cell of `timeline.bounds` has a logit and a probability."""

    interval: Span
    raw_interval: Span = field(repr=False)
    """Before its ends are rounded to whole seconds."""
    found: bool
    """Whether any cell passes the threshold. If none does, `interval` is the one that comes nearest."""
    spans: tuple[ScoredSpan, ...] = field(repr=False)
    """Up to `top_k` that do not overlap, by their summed gain. With `top_k` > 1, none crosses a clear gap."""
    threshold: float = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"bounds": self.timeline.bounds.tolist()}

    def finding(self) -> Finding:
        (start, end, _), centres = self.spans[0], self.timeline.centres
        # The first span is shown, which is only a part of an interval that bridges a gap.
        shown = self.probabilities[(start <= centres) & (centres <= end)]
        return Finding(
            query=self.query,
            confidence=float(shown.mean()) if (start, end) != self.interval and shown.size else self.confidence,
            spans=[(span.start, span.end) for span in self.spans],
            found=self.found,
            cells=np.column_stack([self.timeline.bounds, self.probabilities]).tolist(),
            threshold=self.threshold,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Choice(Result):
    """Which option is right."""

    answer: str
    answer_index: int
    options: tuple[str, ...] = field(repr=False)

    def finding(self) -> Finding:
        options = list(zip(self.options, self.probabilities.tolist(), strict=True))
        return Finding(query=self.query, confidence=self.confidence, options=options)


def choice_result(question: Question, logits: PerCandidate, timeline: Timeline) -> Choice:
    best, weights = int(logits.argmax()), np.exp(logits - logits.max())
    return Choice(
        id=question.id,
        query=question.query,
        confidence=float(1 / weights.sum()),
        probabilities=weights / weights.sum(),
        logits=logits,
        timeline=timeline,
        answer=question.options[best],
        answer_index=best,
        options=question.options,
    )


@jax.jit(static_argnums=(3, 4))
def _decode(
    logits: Float[Array, "questions cells"],
    mask: Bool[Array, "questions cells"],
    threshold: float,
    smooth: int,
    top_k: int,
) -> tuple[Array, Array, Run, Run]:
    gains = cell_gains(logits, mask, threshold, smooth)
    best = top_runs(gains, mask, 1)
    return jax.nn.sigmoid(logits), gains, best, occurrences(gains, mask, top_k) if top_k > 1 else best


def grounding_results(
    questions: Sequence[Question],
    logits: Sequence[PerCandidate],
    timeline: Timeline,
    threshold: float,
    smooth: int,
    top_k: int,
) -> list[Grounding]:
    if not questions:
        return []
    bounds, cells = timeline.bounds, len(timeline.bounds)
    shape = bucket(len(questions), 16), bucket(cells, 1024)
    padded, mask = pad_to(np.stack(logits), *shape), pad_to(np.ones((len(questions), cells), bool), *shape)
    probabilities, gains, best, separate = jax.device_get(
        _decode(padded, mask, threshold, smooth, min(top_k, shape[1]))
    )

    def scored_spans(runs: Run, index: int) -> list[ScoredSpan]:
        spans: list[ScoredSpan] = []
        for first, last, score in zip(*(column[index].tolist() for column in runs), strict=True):
            if spans and score <= 0:
                break
            start, end = repair((float(bounds[first, 0]), float(bounds[last, 1])), gains[index, :cells], bounds)
            # Only a span of under a second, once it is widened, can run into a better one.
            if all(end <= better.start or better.end <= start for better in spans):
                spans.append(ScoredSpan(start, end, score))
        return spans

    def result(index: int) -> Grounding:
        (whole,), first, last = scored_spans(best, index), best.first[index, 0], best.last[index, 0]
        spans = scored_spans(separate, index) if whole.score > 0 else [whole]
        return Grounding(
            id=questions[index].id,
            query=questions[index].query,
            confidence=float(probabilities[index, first : last + 1].mean()),
            probabilities=probabilities[index, :cells],
            logits=logits[index],
            timeline=timeline,
            interval=(whole.start, whole.end),
            raw_interval=(float(bounds[first, 0]), float(bounds[last, 1])),
            found=whole.score > 0,
            spans=tuple(spans),
            threshold=threshold,
        )

    return [result(index) for index in range(len(questions))]

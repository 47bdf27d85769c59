"""What asking the subtitles gives."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from grounding_core.errors import InputError
from grounding_core.records import Cue, Question, ScoredSpan, Span
from grounding_core.showing.finding import Finding, Showable
from vptsl_jax.decoder import ranked_spans


class Pointing(NamedTuple):
    """The device's results for one question: of `span_marginals`, `best_span` and `spread_spans`."""

    logits: Any
    probabilities: Any
    likeliest: Any
    spread: Any


@dataclass(frozen=True, eq=False)
class Answer(Showable):
    """The span of the subtitles that answers a question."""

    id: str
    query: str
    interval: Span
    text: str
    confidence: float
    """The IoU with the true span that the model expects."""
    cues: tuple[int, int]
    """The indices of the first and the last cue."""
    spans: tuple[ScoredSpan, ...] = dataclasses.field(repr=False)
    """`interval`, and then up to `top_k` − 1 more that share no cue, each with its expected IoU."""
    logits: Float[np.ndarray, "2 cues"] = dataclasses.field(repr=False)
    """Each cue's start logit, and its end logit."""
    probabilities: Float[np.ndarray, "2 cues"] = dataclasses.field(repr=False)
    subtitles: Sequence[Cue] = dataclasses.field(repr=False)

    def finding(self) -> Finding:
        starts, ends = self.probabilities
        inside = np.clip(starts.cumsum() - ends.cumsum() + ends, 0, 1)
        return Finding(
            query=self.query,
            confidence=self.confidence,
            spans=[(span.start, span.end) for span in self.spans],
            cells=[(cue.start, cue.end, score) for cue, score in zip(self.subtitles, inside.tolist(), strict=True)],
            cues=self.subtitles,
            answer_cues=range(self.cues[0], self.cues[1] + 1),
        )

    def to_json(self) -> dict[str, Any]:
        arrays = {
            name: dict(zip(("start", "end"), getattr(self, name).tolist(), strict=True))
            for name in ("probabilities", "logits")
        }
        fields = {name: value for name, value in vars(self).items() if name != "subtitles"}
        return {"id": self.id, "task": "grounding"} | fields | arrays


def make_answer(question: Question, cues: Sequence[Cue], pointing: Pointing, decoding: str, top_k: int) -> Answer:
    logits, probabilities = pointing.logits[:, : len(cues)], pointing.probabilities[:, : len(cues)]
    if not np.isfinite(logits).all():
        raise InputError(f"the model gives non-finite scores for question {question.id}: its weights are damaged")
    times, lead = (
        np.array([(cue.start, cue.end) for cue in cues]),
        pointing.likeliest if decoding == "likeliest" else None,
    )
    (first, last, expected), *_ = ranked = ranked_spans(times, pointing.spread, lead, top_k)
    return Answer(
        id=question.id,
        query=question.query,
        interval=(cues[first].start, cues[last].end),
        text=" ".join(cue.text for cue in cues[first : last + 1]),
        confidence=expected,
        cues=(first, last),
        spans=tuple(ScoredSpan(cues[first].start, cues[last].end, score) for first, last, score in ranked),
        logits=logits,
        probabilities=probabilities,
        subtitles=cues,
    )

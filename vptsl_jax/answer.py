"""What asking the subtitles gives."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from grounding_core.errors import InputError
from grounding_core.records import Cue, Question, Span
from grounding_core.showing.finding import Finding, Showable


@dataclass(frozen=True, eq=False)
class Answer(Showable):
    """The span of the subtitles that answers a question."""

    id: str
    query: str
    interval: Span
    text: str
    confidence: float
    """The probability of exactly this first and last cue."""
    cues: tuple[int, int]
    """The indices of the first and the last cue."""
    logits: Float[np.ndarray, "2 cues"] = dataclasses.field(repr=False)
    """Each cue's start logit, and its end logit."""
    probabilities: Float[np.ndarray, "2 cues"] = dataclasses.field(repr=False)
    subtitles: Sequence[Cue] = dataclasses.field(repr=False)

    def finding(self) -> Finding:
        starts, ends = self.probabilities
        inside = starts.cumsum() * ends[::-1].cumsum()[::-1]
        return Finding(
            query=self.query,
            confidence=self.confidence,
            spans=[self.interval],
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


def make_answer(
    question: Question, cues: Sequence[Cue], logits: np.ndarray, probabilities: np.ndarray, span: tuple
) -> Answer:
    logits, probabilities = logits[:, 0, : len(cues)], probabilities[:, 0, : len(cues)]
    if not np.isfinite(logits).all():
        raise InputError(f"the model gives non-finite scores for question {question.id}: its weights are damaged")
    first, last = (int(index[0]) for index in span)
    return Answer(
        id=question.id,
        query=question.query,
        subtitles=cues,
        interval=(cues[first].start, cues[last].end),
        text=" ".join(cue.text for cue in cues[first : last + 1]),
        confidence=float(probabilities[0, first] * probabilities[1, last]),
        cues=(first, last),
        logits=logits,
        probabilities=probabilities,
    )

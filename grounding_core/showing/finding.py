"""An answer of either model, as it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grounding_core.records import Cue, Span


@dataclass(frozen=True, kw_only=True)
class Finding:
    query: str
    confidence: float
    spans: Sequence[Span] = ()
    """The best first. A choice has none."""
    found: bool = True
    cells: Sequence[Sequence[float]] = ()
    """The score curve: each stretch's start, end and probability."""
    threshold: float | None = None
    options: Sequence[tuple[str, float]] = ()
    """With their probabilities."""
    cues: Sequence[Cue] = ()
    answer_cues: range = range(0)

    @property
    def duration(self) -> float:
        return max(end for _, end, _ in self.cells) or 1.0

    @property
    def answer_index(self) -> int:
        return max(range(len(self.options)), key=lambda index: self.options[index][1])


class Showable:
    """A result that prints well, and draws itself in a notebook."""

    def finding(self) -> Finding:
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def __str__(self) -> str:
        from grounding_core.showing.terminal import finding_text

        return finding_text(self.finding())

    def _repr_html_(self) -> str:
        from grounding_core.showing.pages import finding_html

        return finding_html(self.finding())


def clock(seconds: float) -> str:
    """1:23.5, or 1:01:23.5."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{tenths / 10:04.1f}"


def clock_span(span: Span) -> str:
    return f"{clock(span[0])} to {clock(span[1])}"

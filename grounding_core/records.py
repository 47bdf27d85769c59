"""The one record that every dataset becomes: a video with its questions. Times are float64 seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Span = tuple[float, float]
TaskName = Literal["grounding", "choice"]
PATH_FIELDS = ("video_path", "subtitles_path", "features_path")


class ScoredSpan(NamedTuple):
    start: float
    end: float
    score: float


@dataclass(frozen=True)
class Cue:
    """One timed piece of the subtitles."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class VideoInfo:
    """What a video's frames really are: their duration, and their size upright with square pixels."""

    duration: float
    height: int
    width: int


@dataclass(frozen=True)
class Question:
    """A query, with its labels if it has any. A choice question may also have spans: where its evidence is."""

    id: str
    query: str
    spans: tuple[Span, ...] = ()
    options: tuple[str, ...] = ()
    answer_index: int | None = None
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each of a benchmark's breakdowns, the groups that this question counts in."""

    @property
    def task(self) -> TaskName:
        return "choice" if self.options else "grounding"

    def unlabelled(self) -> "Question":
        """For a model to answer. Some benchmarks have labels that a user's own file would be refused for."""
        return Question(self.id, self.query, options=self.options)


@dataclass(frozen=True)
class Record:
    """A video and all that is asked about it. Paths are absolute."""

    key: str
    questions: tuple[Question, ...]
    video_path: str | None = None
    subtitles_path: str | None = None
    features_path: str | None = None
    duration: float | None = None
    """As the labels state it: only a hint."""
    video: VideoInfo | None = None
    """Measured from the file when the dataset is built for a model that watches it."""
    cues: tuple[Cue, ...] = ()
    """In order of their starts; read when the dataset is built for a model that reads subtitles."""

"""TimeLens-Bench: corrected test labels for Charades-STA, ActivityNet Captions and QVHighlights."""

from pathlib import Path

from grounding_core.records import Record, Span

from .labels import Row, Text, read_by_video, sentence_questions
from .protocols import grounding_protocol
from .source import Source


class Video(Row):
    key: str
    duration: float
    spans: list[Span]
    queries: list[Text]


def read_labels(path: Path) -> list[Record]:
    def convert(video: Video) -> Record:
        return Record(video.key, sentence_questions(video.queries, video.spans), duration=video.duration)

    return read_by_video(path, Video, convert)


def _source(name: str) -> Source:
    return Source(
        folder="timelens",
        splits={"test": (f"{name}-timelens.json",)},
        read_labels=read_labels,
        row=Video,
        protocol=grounding_protocol(split="test"),
        instructions=f"Put {name}-timelens.json of the Hugging Face dataset TencentARC/TimeLens-Bench in timelens/, "
        "and unpack its videos in timelens/videos/.",
        homepage="https://huggingface.co/datasets/TencentARC/TimeLens-Bench",
        citation="Zhang et al., TimeLens, 2025",
        licence="Not verified: see the homepage",
    )


ACTIVITYNET, CHARADES, QVHIGHLIGHTS = map(_source, ["activitynet", "charades", "qvhighlights"])

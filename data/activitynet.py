"""ActivityNet Captions: sentences about YouTube videos of activities. `val_2` is the field's test split."""

from pathlib import Path

from grounding_core.records import Record, Span

from .download import GitHub
from .labels import Row, Text, read_by_video, sentence_questions
from .protocols import grounding_protocol
from .source import Source


class Video(Row):
    key: str
    duration: float
    timestamps: list[Span]
    sentences: list[Text]


def read_labels(path: Path) -> list[Record]:
    def convert(video: Video) -> Record:
        return Record(video.key, sentence_questions(video.sentences, video.timestamps), duration=video.duration)

    return read_by_video(path, Video, convert)


SOURCE = Source(
    folder="activitynet",
    splits={"train": ("train.json",), "validation": ("val_1.json",), "test": ("val_2.json",)},
    read_labels=read_labels,
    row=Video,
    fetch=GitHub("26hzhang/VSLNet", "activitynet/"),
    protocol=grounding_protocol(split="test"),
    instructions="Put train.json, val_1.json and val_2.json in activitynet/, and the videos in activitynet/videos/ "
    "as v_ID.mp4, .mkv or .webm.",
    homepage="https://cs.stanford.edu/people/ranjaykrishna/densevid/",
    citation="Krishna et al., Dense-Captioning Events in Videos, 2017",
    licence="Research use",
)

"""MedVidQA: how-to questions on medical videos, as published or in the VPTSL authors' copy, which adds subtitles."""

import dataclasses
from pathlib import Path

from grounding_core.media.subtitles import tidy_cues
from grounding_core.protocol import Protocol
from grounding_core.records import Cue, Question, Record

from .labels import Row, Text, read_by_video
from .source import Source


class Subtitle(Row):
    text: str
    start: float
    duration: float


class Item(Row):
    sample_id: Text = ""
    video_id: Text
    question: Text
    answer_start_second: float
    answer_end_second: float
    video_length: float
    video_sub_title: tuple[Subtitle, ...] = ()


def read_labels(path: Path) -> list[Record]:
    # Every question repeats its video's subtitles.
    cues: dict[str, tuple[Cue, ...]] = {}

    def convert(row: Item) -> Record:
        if row.video_sub_title and row.video_id not in cues:
            timed = ((cue.start, cue.start + cue.duration, cue.text) for cue in row.video_sub_title)
            cues[row.video_id] = tidy_cues(timed, f"{path}, video {row.video_id}")
        question = Question(row.sample_id, row.question, ((row.answer_start_second, row.answer_end_second),))
        return Record(row.video_id, (question,), duration=row.video_length)

    return [dataclasses.replace(video, cues=cues.get(video.key, ())) for video in read_by_video(path, Item, convert)]


SOURCE = Source(
    folder="medvidqa",
    splits={"train": ("train.json",), "validation": ("val.json",), "test": ("test.json",)},
    preferred_subfolder="text",
    read_labels=read_labels,
    row=Item,
    protocol=Protocol(split="test"),
    instructions="Put train.json, val.json and test.json of osf.io/pc594 in medvidqa/, with subtitles/VIDEO_ID.srt "
    "(or .vtt, .json), and features/VIDEO_ID.npy or videos/VIDEO_ID.mp4 if the model needs them. Or put the text/ and "
    "features/ folders of github.com/WENGSYX/VPTSL there.",
    homepage="https://osf.io/pc594",
    citation="Gupta et al., A Dataset for Medical Instructional Video Classification and Question Answering, 2022",
    licence="Not verified: see the homepage",
)

"""LVBench: four-option questions on videos of about an hour. A question may count in several capabilities."""

import re
from pathlib import Path

from grounding_core.records import Question, Record

from .labels import Letter, Row, Text, choice, letter_index, read_by_video
from .protocols import choice_protocol
from .source import Source

_OPTION_MARK = re.compile(r"^\s*\(([A-Z])\)", re.MULTILINE)


class Item(Row):
    uid: Text
    question: Text
    answer: Letter
    question_type: list[Text] | Text


class Video(Row):
    key: Text
    qa: list[Item]


def read_labels(path: Path) -> list[Record]:
    return read_by_video(path, Video, lambda video: Record(video.key, tuple(map(_question, video.qa))))


def _question(item: Item) -> Question:
    query, *parts = (part.strip() for part in _OPTION_MARK.split(item.question))
    letters, options = parts[::2], parts[1::2]
    if len(options) < 2 or list(map(letter_index, letters)) != list(range(len(options))):
        raise ValueError(f"question {item.uid} does not end with lines (A) ..., (B) ...")
    return choice(item.uid, query, options, letter_index(item.answer), capability=item.question_type)


SOURCE = Source(
    folder="lvbench",
    splits={"test": ("video_info.meta.jsonl",)},
    read_labels=read_labels,
    row=Video,
    protocol=choice_protocol(split="test"),
    instructions="Put video_info.meta.jsonl of the Hugging Face dataset THUDM/LVBench in lvbench/, and each YouTube "
    "video in lvbench/videos/ as KEY.mp4.",
    homepage="https://lvbench.github.io",
    citation="Wang et al., LVBench: An Extreme Long Video Understanding Benchmark, 2024",
    licence="Not verified: see the homepage",
)

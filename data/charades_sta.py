"""Charades-STA: sentences about short indoor videos. Spans that end after their video stay, as in published work."""

import re
from pathlib import Path

from grounding_core.records import Question, Record

from .download import GitHub
from .labels import Row, read_by_video
from .protocols import grounding_protocol
from .source import Source

_LINE = re.compile(r"(\S+)\s+(\d+\.?\d*)\s+(\d+\.?\d*)\s*##\s*(.+)")


class Line(Row):
    line: str


def read_labels(path: Path) -> list[Record]:
    return read_by_video(path, Line, _record)


def _record(row: Line) -> Record:
    if not (match := _LINE.fullmatch(row.line)):
        raise ValueError("not of the form VIDEO START END##sentence")
    video, start, end, sentence = match.groups()
    return Record(video, (Question("", sentence, ((float(start), float(end)),)),))


SOURCE = Source(
    folder="charades_sta",
    splits={"train": ("charades_sta_train.txt",), "test": ("charades_sta_test.txt",)},
    read_labels=read_labels,
    row=Line,
    fetch=GitHub("26hzhang/VSLNet"),
    protocol=grounding_protocol(split="test"),
    instructions="Put charades_sta_train.txt and charades_sta_test.txt in charades_sta/, and unpack the videos of "
    "prior.allenai.org/projects/charades in charades_sta/videos/.",
    homepage="https://github.com/jiyanggao/TALL",
    citation="Gao et al., TALL: Temporal Activity Localization via Language Query, 2017",
    licence="Research use",
)

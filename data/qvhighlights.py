"""QVHighlights: queries with one or more spans each. Its test labels are not public."""

from pathlib import Path
from typing import Annotated

import pydantic

from grounding_core.records import Question, Record, Span

from .download import GitHub
from .labels import Row, Text, read_by_video
from .protocols import grounding_protocol
from .source import Source


class Query(Row):
    qid: Text
    query: Text
    vid: Text
    duration: float
    relevant_windows: Annotated[tuple[Span, ...], pydantic.Field(min_length=1)]


def read_labels(path: Path) -> list[Record]:
    def convert(row: Query) -> Record:
        return Record(row.vid, (Question(row.qid, row.query, row.relevant_windows),), duration=row.duration)

    return read_by_video(path, Query, convert)


SOURCE = Source(
    folder="qvhighlights",
    splits={"train": ("highlight_train_release.jsonl",), "validation": ("highlight_val_release.jsonl",)},
    read_labels=read_labels,
    row=Query,
    fetch=GitHub("jayleicn/moment_detr"),
    protocol=grounding_protocol(split="validation", moment_map=True),
    instructions="Put highlight_train_release.jsonl and highlight_val_release.jsonl of github.com/jayleicn/moment_detr "
    "in qvhighlights/, and unpack the videos that it links to in qvhighlights/videos/.",
    homepage="https://github.com/jayleicn/moment_detr",
    citation="Lei et al., QVHighlights: Detecting Moments and Highlights in Videos via Natural Language Queries, 2021",
    licence="CC BY-NC-SA 4.0",
)

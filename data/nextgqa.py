"""NExT-GQA: NExT-QA's causal and temporal questions, with the spans that show each answer."""

import dataclasses
from pathlib import Path

from grounding_core.records import Record, Span

from .download import GitHub
from .labels import Row, Text, read_by_video, read_rows
from .nextqa import NextRow
from .protocols import choice_protocol
from .source import Source


class GqaRow(NextRow):
    video_id: Text
    answer: Text


class Evidence(Row):
    key: str
    duration: float
    location: dict[str, tuple[Span, ...]]


def read_labels(path: Path) -> list[Record]:
    """The spans of `NAME.csv` are in `gsub_NAME.json`, beside it."""
    evidence_path = path.with_name(f"gsub_{path.stem}.json")
    evidence = dict(read_rows(evidence_path, Evidence, lambda video: (video.key, video)))

    def convert(row: GqaRow) -> Record:
        video = evidence.get(row.video_id)
        if video is None or not video.location.get(row.qid):
            raise ValueError(f"{evidence_path.name} has no spans for this question")
        if row.answer not in row.options:
            raise ValueError(f"the answer {row.answer!r} is not among the options")
        question = row.as_question(row.video_id, row.options.index(row.answer))
        grounded = dataclasses.replace(question, spans=video.location[row.qid])
        return Record(row.video_id, (grounded,), duration=video.duration)

    return read_by_video(path, GqaRow, convert)


SOURCE = Source(
    folder="nextgqa",
    splits={"validation": ("val.csv", "gsub_val.json"), "test": ("test.csv", "gsub_test.json")},
    read_labels=read_labels,
    row=GqaRow,
    fetch=GitHub("doc-doc/NExT-GQA", "nextgqa/"),
    protocol=choice_protocol(split="test"),
    instructions="Put val.csv, test.csv, gsub_val.json and gsub_test.json of github.com/doc-doc/NExT-GQA in nextgqa/, "
    "and NExT-QA's videos in nextgqa/videos/.",
    homepage="https://github.com/doc-doc/NExT-GQA",
    citation="Xiao et al., Can I Trust Your Answer? Visually Grounded Video Question Answering, 2024",
    licence="MIT",
)

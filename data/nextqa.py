"""NExT-QA: five-option questions on causes, order and description in everyday videos."""

from pathlib import Path
from typing import Literal

from grounding_core.records import Question, Record

from .download import GitHub
from .labels import Row, Text, choice, read_by_video
from .protocols import choice_protocol
from .source import Source

_TYPES = {"C": "causal", "T": "temporal", "D": "descriptive"}


class NextRow(Row):
    """The columns that NExT-GQA shares."""

    qid: Text
    question: Text
    type: Literal["CW", "CH", "TN", "TP", "TC", "DC", "DL", "DO"]
    a0: Text
    a1: Text
    a2: Text
    a3: Text
    a4: Text

    @property
    def options(self) -> tuple[str, ...]:
        return self.a0, self.a1, self.a2, self.a3, self.a4

    def as_question(self, video: str, answer: int) -> Question:
        # The official scorer counts "previous" questions with "next" ones.
        subtype = "TN" if self.type == "TP" else self.type
        groups = {"type": _TYPES[self.type[0]], "subtype": subtype}
        return choice(f"{video}_{self.qid}", self.question, self.options, answer, **groups)


class QaRow(NextRow):
    video: Text
    answer: int


def read_labels(path: Path) -> list[Record]:
    return read_by_video(path, QaRow, lambda row: Record(row.video, (row.as_question(row.video, row.answer),)))


SOURCE = Source(
    folder="nextqa",
    splits={"train": ("train.csv",), "validation": ("val.csv",), "test": ("test.csv",)},
    read_labels=read_labels,
    row=QaRow,
    fetch=GitHub("doc-doc/NExT-QA", "nextqa/"),
    protocol=choice_protocol(split="validation"),
    instructions="Put train.csv, val.csv and test.csv of github.com/doc-doc/NExT-QA in nextqa/, and unpack the videos "
    "that it links to in nextqa/videos/.",
    homepage="https://github.com/doc-doc/NExT-QA",
    citation="Xiao et al., NExT-QA: Next Phase of Question-Answering to Explaining Temporal Actions, 2021",
    licence="MIT",
)

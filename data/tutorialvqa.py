"""TutorialVQA: questions on PsTuts' videos, answered by runs of sentences whose times come from PsTuts.

Nearly all of the official test answers are also training answers. So the default split is PsTuts', by video.
"""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from grounding_core.protocol import Protocol
from grounding_core.records import Question, Record
from grounding_core.recutting import like_captions

from . import pstuts
from .download import GitHub
from .labels import Row, Text, by_video, read_rows
from .source import Source

logger = logging.getLogger(__name__)

# Both datasets give their three files the same names.
_OWN_FILES = tuple(pstuts.FILES.values())
_PSTUTS_FILES = tuple(f"../pstuts/{name}" for name in _OWN_FILES)


class Item(Row):
    video_id: Text
    question: str
    answer_start: int
    answer_end: int


def read_labels(path: Path) -> list[Record]:
    """One file of the official split."""
    transcripts = _transcripts(path.absolute().parent.parent / "pstuts" / name for name in _OWN_FILES)
    return _joined(path, _read_questions(path, transcripts, skip_other_videos=False))


def read_labels_by_video(pstuts_path: Path) -> list[Record]:
    """The questions of all three files on the videos of one PsTuts file."""
    transcripts = _transcripts([pstuts_path])
    paths = (pstuts_path.parent.parent / "tutorialvqa" / name for name in _OWN_FILES)
    parts = [part for path in paths for part in _read_questions(path, transcripts, skip_other_videos=True)]
    return _joined(pstuts_path, parts)


def read_labels_as_captions(pstuts_path: Path) -> list[Record]:
    """The same questions and spans, with the sentences cut like automatic captions."""
    records, random = read_labels_by_video(pstuts_path), np.random.default_rng(0)
    return [dataclasses.replace(record, cues=like_captions(record.cues, random)) for record in records]


def _transcripts(paths: Iterable[Path]) -> dict[str, pstuts.Transcript]:
    return {video.key: video for path in paths for video in read_rows(path, pstuts.Video, pstuts.Transcript)}


def _read_questions(path: Path, transcripts: dict[str, pstuts.Transcript], skip_other_videos: bool) -> list[Record]:
    """A record a question. Its id is its file and position, and so the same in both splits."""
    positions = itertools.count()

    def convert(row: Item) -> Record | None:
        question_id = f"{path.stem}_{next(positions)}"
        if transcript := transcripts.get(row.video_id):
            span = transcript.span(row.answer_start, row.answer_end)
            return transcript.record(Question(question_id, row.question.strip(), (span,)))
        if skip_other_videos:
            return None
        raise ValueError(f"PsTuts has no video {row.video_id}")

    return [part for part in read_rows(path, Item, convert) if part]


def _joined(path: Path, parts: Sequence[Record]) -> list[Record]:
    if blank := [part.key for part in parts if not part.questions[0].query]:
        logger.warning("TutorialVQA: left out %d blank questions (videos %s)", len(blank), ", ".join(blank))
    return by_video(path, (part for part in parts if part.questions[0].query))


def _fetch(folder: Path, names: Sequence[str]) -> None:
    if own := [name for name in names if name in _OWN_FILES]:
        GitHub("acolas1/TutorialVQAData")(folder, own)
    if borrowed := [Path(name).name for name in names if name in _PSTUTS_FILES]:
        pstuts.DOWNLOAD(folder.parent / "pstuts", borrowed)


OFFICIAL = Source(
    folder="tutorialvqa",
    splits={split: (name, *_PSTUTS_FILES) for split, name in pstuts.FILES.items()},
    read_labels=read_labels,
    row=Item,
    fetch=_fetch,
    protocol=Protocol(split="test"),
    instructions="Put train.json, dev.json and test.json of github.com/acolas1/TutorialVQAData in tutorialvqa/, and "
    "those of github.com/adobe-research/PsTuts-VQA-Dataset in pstuts/. A model that watches videos also needs "
    "tutorialvqa/videos/VIDEO_ID.mp4.",
    homepage="https://github.com/acolas1/TutorialVQAData",
    citation="Colas et al., TutorialVQA: Question Answering Dataset for Tutorial Videos, 2020",
    licence="CC BY-NC 4.0",
)
BY_VIDEO = dataclasses.replace(
    OFFICIAL,
    splits={split: (f"../pstuts/{name}", *_OWN_FILES) for split, name in pstuts.FILES.items()},
    read_labels=read_labels_by_video,
    row=None,
)
AS_CAPTIONS = dataclasses.replace(BY_VIDEO, read_labels=read_labels_as_captions)

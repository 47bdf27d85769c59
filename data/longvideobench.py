"""LongVideoBench: questions that refer to a moment of a video of up to an hour. Its test labels are not public."""

from pathlib import Path, PurePosixPath

from grounding_core.records import Record

from .labels import Row, Text, choice, read_by_video
from .protocols import choice_protocol
from .source import Source


class Item(Row):
    id: Text
    video_path: Text
    duration: float
    question: Text
    candidates: list[Text]
    correct_choice: int
    duration_group: Text
    question_category: Text
    level: Text


def read_labels(path: Path) -> list[Record]:
    return read_by_video(path, Item, _record)


def _record(row: Item) -> Record:
    groups = {"duration": row.duration_group, "category": row.question_category, "level": row.level}
    question = choice(row.id, row.question, row.candidates, row.correct_choice, **groups)
    # A tenth of the files are not named after their video_id.
    return Record(PurePosixPath(row.video_path).stem, (question,), duration=row.duration)


SOURCE = Source(
    folder="longvideobench",
    splits={"validation": ("lvb_val.json",)},
    read_labels=read_labels,
    row=Item,
    protocol=choice_protocol(split="validation"),
    instructions="Put lvb_val.json of the Hugging Face dataset longvideobench/LongVideoBench in longvideobench/, and "
    "unpack its videos in longvideobench/videos/.",
    homepage="https://huggingface.co/datasets/longvideobench/LongVideoBench",
    citation="Wu et al., LongVideoBench: A Benchmark for Long-context Interleaved Video-Language Understanding, 2024",
    licence="CC BY-NC-SA 4.0",
)

"""MLVU's development set: a file a task. Its score is the mean over the seven tasks that have options."""

import logging
from pathlib import Path, PurePosixPath

from grounding_core.errors import InputError
from grounding_core.records import Question, Record

from .labels import Row, Text, by_video, read_rows
from .protocols import choice_protocol
from .source import Source

logger = logging.getLogger(__name__)

CHOICE_TASKS = 7
NO_RIGHT_OPTION = -1
_INSTRUCTIONS = (
    "Put the task files (1_plotQA.json, 2_needle.json, ...) of the Hugging Face dataset MLVU/MVLU in mlvu/, and each "
    "task's folder of videos in mlvu/videos/, as in mlvu/videos/2_needle/needle_32.mp4."
)


class Item(Row):
    video: Text
    duration: float
    question: Text
    candidates: tuple[Text, ...] = ()
    answer: str
    question_type: Text


def read_labels(path: Path) -> list[Record]:
    """One task's file, or a folder of them."""
    files = sorted(path.glob("[0-9]_*.json")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} has no task files. {_INSTRUCTIONS}")
    tasks = [records for records in map(_read_task, files) if records]
    if len(tasks) < CHOICE_TASKS:
        logger.warning("%s has %d of the %d tasks that published scores average", path, len(tasks), CHOICE_TASKS)
    return by_video(path, (record for records in tasks for record in records))


def _read_task(path: Path) -> list[Record]:
    items = read_rows(path, Item, lambda item: item)
    if not any(item.candidates for item in items):
        logger.info("Skipping %s, whose answers are free text", path)
        return []
    if unanswerable := sum(item.answer.strip() not in item.candidates for item in items):
        logger.warning("%s: %d answers are not among their options, and always count as wrong", path, unanswerable)
    return [_record(path.stem, item) for item in items]


def _record(task: str, item: Item) -> Record:
    answer = item.answer.strip()
    index = item.candidates.index(answer) if answer in item.candidates else NO_RIGHT_OPTION
    question = Question("", item.question, (), item.candidates, index, {"task": (item.question_type,)})
    return Record(f"{task}/{PurePosixPath(item.video).stem}", (question,), duration=item.duration)


SOURCE = Source(
    folder="mlvu",
    splits={"validation": (".",)},
    read_labels=read_labels,
    row=Item,
    protocol=choice_protocol(split="validation", average_over="task"),
    instructions=_INSTRUCTIONS,
    homepage="https://github.com/JUNJIE99/MLVU",
    citation="Zhou et al., MLVU: Benchmarking Multi-task Long Video Understanding, 2024",
    licence="CC BY-NC-SA 4.0",
)

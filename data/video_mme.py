"""Video-MME: four-option questions on short, medium and long videos, here without subtitles."""

from pathlib import Path

from grounding_core.questions import bare_options
from grounding_core.records import Record

from .labels import Letter, Row, Text, choice, letter_index, read_by_video
from .protocols import choice_protocol
from .source import Source

_FILE = "test-00000-of-00001.parquet"


class Item(Row):
    videoID: Text
    question_id: Text
    question: Text
    options: list[Text]
    answer: Letter
    duration: Text
    task_type: Text


def read_labels(path: Path) -> list[Record]:
    return read_by_video(path, Item, _record)


def _record(row: Item) -> Record:
    groups = {"duration": row.duration, "task": row.task_type}
    question = choice(row.question_id, row.question, bare_options(row.options), letter_index(row.answer), **groups)
    return Record(row.videoID, (question,))


SOURCE = Source(
    folder="video_mme",
    splits={"test": (_FILE,)},
    read_labels=read_labels,
    row=Item,
    protocol=choice_protocol(split="test"),
    instructions=f"Put {_FILE} of the Hugging Face dataset lmms-lab/Video-MME in video_mme/, and unpack its videos in "
    "video_mme/videos/.",
    homepage="https://video-mme.github.io",
    citation="Fu et al., Video-MME, 2024",
    licence="Not verified: see the homepage",
)

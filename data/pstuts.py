"""PsTuts-VQA: Photoshop tutorials with timed sentences, and questions that each point at one sentence."""

from pathlib import Path

from grounding_core.media.subtitles import tidy_cues
from grounding_core.media.times import parse_time
from grounding_core.protocol import Protocol
from grounding_core.records import Cue, Question, Record, Span

from .download import GitHub
from .labels import Row, Text, read_by_video
from .source import Source

FILES = {"train": "train.json", "validation": "dev.json", "test": "test.json"}
DOWNLOAD = GitHub("adobe-research/PsTuts-VQA-Dataset")


class Sentence(Row):
    sent: Text
    begin: float | None
    end: float | None


class Item(Row):
    q: Text
    sent_id: int


class Video(Row):
    video_id: Text
    length: Text
    transcripts: list[Sentence]
    qa: list[Item]


class Transcript:
    """A video's sentences, whose missing and reversed times are repaired."""

    def __init__(self, video: Video) -> None:
        self.key, self.duration = video.video_id, parse_time(video.length)
        self._by_number: dict[int, Cue] = {}
        # Tidying may reorder the sentences, so each takes its number along.
        numbered = ((line.begin, line.end, f"{n} {line.sent}") for n, line in enumerate(video.transcripts))
        for cue in tidy_cues(numbered, f"PsTuts video {self.key}"):
            number, text = cue.text.split(" ", 1)
            self._by_number[int(number)] = Cue(cue.start, cue.end, text)
        self.cues = tuple(self._by_number.values())

    def span(self, first: int, last: int) -> Span:
        """From the start of one sentence to the end of another."""
        if not 0 <= first <= last < len(self.cues):
            raise ValueError(f"video {self.key} has no sentences {first} to {last}")
        return self._by_number[first].start, self._by_number[last].end

    def record(self, *questions: Question) -> Record:
        return Record(self.key, questions, duration=self.duration, cues=self.cues)


def read_labels(path: Path) -> list[Record]:
    def convert(video: Video) -> Record:
        transcript = Transcript(video)
        return transcript.record(*(Question("", qa.q, (transcript.span(qa.sent_id, qa.sent_id),)) for qa in video.qa))

    return read_by_video(path, Video, convert)


SOURCE = Source(
    folder="pstuts",
    splits={split: (name,) for split, name in FILES.items()},
    read_labels=read_labels,
    row=Video,
    fetch=DOWNLOAD,
    protocol=Protocol(split="test"),
    instructions="Put train.json, dev.json and test.json of github.com/adobe-research/PsTuts-VQA-Dataset in pstuts/. "
    "A model that watches videos also needs each video's url saved as pstuts/videos/VIDEO_ID.mp4.",
    homepage="https://github.com/adobe-research/PsTuts-VQA-Dataset",
    citation="Adobe Research, PsTuts-VQA",
    licence="CC BY-NC 4.0",
)

"""Reads users' JSONL, a question a line, and reports all of a file's faults together."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from grounding_core.errors import InputError
from grounding_core.media.text import read_text
from grounding_core.paths import joined, locate, resolved
from grounding_core.question_line import QuestionLine
from grounding_core.questions import bare_options, question_faults
from grounding_core.records import PATH_FIELDS, Question, Record
from grounding_core.validation import field_faults

MAX_FAULTS = 1000
"""A file with more is of another kind altogether, and reading on would only bury the first ones."""

_QUESTION_FIELDS = ("query", "spans", "options", "answer_index")
Report = Callable[[int, str], None]


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value with its line's number. Blank lines are skipped."""

    def refuse(number: int, cause: str) -> None:
        raise InputError(f"{path}:{number}: {cause}")

    return _json_lines(path, refuse)


def read_questions(path: Path) -> list[Question]:
    """Questions to ask of one video: labels and paths are not needed, and options stay as written."""
    faults = _Faults(path)
    questions = [question for _, _, question in _question_lines(path, faults.add, labelled=False)]
    faults.raise_any(found_questions=bool(questions))
    return questions


def read_records(path: Path) -> dict[str | None, list[Record]]:
    """Labelled questions by split (None where a line names none), a record a video. No media file is opened."""
    faults = _Faults(path)
    videos = _Videos(resolved(locate(path).parent), faults.add)
    lines = _question_lines(path, faults.add, labelled=True)
    rows = [(line.split, videos.add(number, line), question) for number, line, question in lines]
    faults.raise_any(found_questions=bool(rows))
    proper_keys = videos.join_unnamed()
    splits: dict[str | None, dict[str, list[Question]]] = defaultdict(lambda: defaultdict(list))
    for split, key, question in rows:
        splits[split][proper_keys.get(key, key)].append(question)
    return {
        split: [Record(key, tuple(questions), **videos.fields[key]) for key, questions in by_video.items()]
        for split, by_video in splits.items()
    }


class _Faults:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: list[str] = []

    def add(self, number: int, cause: str) -> None:
        if len(self.lines) == MAX_FAULTS:
            raise InputError("\n".join([*self.lines, f"{self.path}:{number}: stopped after {MAX_FAULTS:,} faults"]))
        self.lines.append(f"{self.path}:{number}: {cause}")

    def raise_any(self, found_questions: bool) -> None:
        if self.lines or not found_questions:
            raise InputError("\n".join(self.lines) or f"{self.path}: has no questions")


class _Videos:
    """What the lines say of each video. One line may give its paths, and the others only its key."""

    def __init__(self, folder: Path, report: Report) -> None:
        self.fields: dict[str, dict[str, Any]] = defaultdict(dict)
        self.named: set[str] = set()
        self.report = report
        self.absolute = cache(lambda name: str(joined(folder, name)))
        # A key is relative to the file, so that the held-out videos stay the same when the folder moves.
        self.key_of = cache(lambda name: Path(os.path.relpath(self.absolute(name), folder)).as_posix())

    def add(self, number: int, line: QuestionLine) -> str:
        """Notes what the line says of its video, and returns the video's key."""
        if not (name := line.video_key or line.video_path or line.subtitles_path):
            self.report(number, "needs a video_path, a subtitles_path or a video_key")
            return ""
        key = line.video_key or self.key_of(name)
        if line.video_key:
            self.named.add(key)
        known = self.fields[key]
        for field in PATH_FIELDS:
            if (given := getattr(line, field)) and known.setdefault(field, self.absolute(given)) != self.absolute(
                given
            ):
                self.report(number, f"video {key!r} has the {field} {given!r} here, but {known[field]!r} earlier")
        if line.duration is not None and line.duration > 0:
            known.setdefault("duration", line.duration)
        return key

    def join_unnamed(self) -> dict[str, str]:
        """Maps keys worked out from paths to the stated key with those paths, lest one video lie in two splits."""
        owners = {item: key for key in sorted(self.named) for item in self.fields[key].items()}
        proper = {}
        for key in self.fields.keys() - self.named:
            keys = {owners.get(item) for item in self.fields[key].items() if item[0] in PATH_FIELDS}
            if len(keys) == 1 and (owner := keys.pop()):
                proper[key] = owner
        return proper


def _json_lines(path: Path, report: Report) -> Iterator[tuple[int, Any]]:
    # Not splitlines(), which also splits at characters that may stand inside a JSON string.
    for number, text in enumerate(read_text(path).split("\n"), start=1):
        if text.strip() in ("[", "{") and number == 1:
            raise InputError(f"{path}:1: this is indented JSON; JSONL has one whole object on each line")
        if text.strip():
            try:
                value = json.loads(text)
            except json.JSONDecodeError as error:
                report(number, f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}")
            except (RecursionError, ValueError):
                report(number, "not valid JSON: nested too deeply, or a number is too long")
            else:
                yield number, value


def _question_lines(path: Path, report: Report, labelled: bool) -> Iterator[tuple[int, QuestionLine, Question]]:
    line_of_id: dict[str, int] = {}
    for position, (number, fields) in enumerate(_json_lines(path, report)):
        if not isinstance(fields, dict):
            report(number, 'each line must be one JSON object, such as {"query": "..."}')
            continue
        try:
            line, refused = QuestionLine.model_validate(fields), set()
        except ValidationError as error:
            for cause in field_faults(error):
                report(number, cause)
            # The other fields may have faults of their own.
            refused = {fault["loc"][0] for fault in error.errors()}
            line = QuestionLine.model_validate({name: fields[name] for name in fields.keys() - refused})
        options = bare_options(line.options) if labelled else tuple(line.options)
        question = Question(line.id or str(position), line.query, line.spans, options, line.answer_index)
        if (first := line_of_id.setdefault(question.id, number)) != number:
            report(number, f"the id {question.id!r} is repeated: line {first} has it too")
        if refused.isdisjoint(_QUESTION_FIELDS):
            for cause in (*question_faults(question), *_task_faults(line, labelled)):
                report(number, cause)
        if not refused:
            yield number, line, question


def _task_faults(line: QuestionLine, labelled: bool) -> Iterator[str]:
    if line.task == "choice" and not line.options:
        yield "a choice question needs options"
    elif line.task == "grounding" and line.options:
        yield "the task is grounding, but the line has options"
    elif labelled and line.options and line.answer_index is None:
        yield "a choice question needs its answer_index"
    elif labelled and not line.options and not line.spans:
        yield "needs a label: spans, or options with an answer_index"

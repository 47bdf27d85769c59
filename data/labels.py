"""Turns a benchmark's label file into records, and reports all its faulty entries together."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import pydantic

from grounding_core.entries import read_entries
from grounding_core.errors import InputError
from grounding_core.question_line import Name
from grounding_core.records import Question, Record, Span

from .faults import listing

logger = logging.getLogger(__name__)


def _not_blank(text: str) -> str:
    if not text:
        raise ValueError("is blank")
    return text


Text = Annotated[Name, pydantic.AfterValidator(_not_blank)]
Letter = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, pattern=r"^[A-Z]$")]


class Row(pydantic.BaseModel):
    """The fields that are read of one entry. See `grounding_core.entries` for what an entry is in each format."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


R = TypeVar("R", bound=Row)
T = TypeVar("T")


def read_rows(path: Path, row: type[R], convert: Callable[[R], T]) -> list[T]:
    """`convert` refuses an entry by raising a ValueError."""
    results, faults = [], []
    for place, entry in read_entries(path):
        try:
            results.append(convert(row.model_validate(entry)))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"])) or "entry"
            faults.append(f"{place}: {field}: {first['msg'].removeprefix('Value error, ')}")
        except ValueError as error:
            faults.append(f"{place}: {error}")
    if faults:
        raise InputError(listing(faults, f"{path}: {len(faults)} entries are faulty"))
    return results


def by_video(path: Path, parts: Iterable[Record]) -> list[Record]:
    """Joins the records that share a key. A question without an id gets `KEY_N`, counting from 0 in its video."""
    videos: dict[str, tuple[Record, list[Question]]] = {}
    ids = set()
    for part in parts:
        for question in part.questions:
            _, questions = videos.setdefault(part.key, (part, []))
            question = dataclasses.replace(question, id=question.id or f"{part.key}_{len(questions)}")
            if question.id in ids:
                raise InputError(f"{path}: two questions have the id {question.id}")
            if any(start > end for start, end in question.spans):
                # Published scores count such a question, as one that nothing can get right.
                logger.warning("%s: question %s has a span that ends before it starts", path, question.id)
            ids.add(question.id)
            questions.append(question)
    if not videos:
        raise InputError(f"{path}: has no questions")
    return [dataclasses.replace(first, questions=tuple(questions)) for first, questions in videos.values()]


def read_by_video(path: Path, row: type[R], convert: Callable[[R], Record]) -> list[Record]:
    return by_video(path, read_rows(path, row, convert))


def choice(id: str, query: str, options: Iterable[str], answer: int, **categories: str | Iterable[str]) -> Question:
    """Each keyword is a breakdown, with the group or groups that the question counts in."""
    options = tuple(options)
    if answer not in range(len(options)):
        raise ValueError(f"the answer is not one of the {len(options)} options")
    groups = {name: (group,) if isinstance(group, str) else tuple(group) for name, group in categories.items()}
    return Question(id, query, options=options, answer_index=answer, categories=groups)


def letter_index(letter: str) -> int:
    return ord(letter) - ord("A")


def sentence_questions(sentences: Sequence[str], spans: Sequence[Span]) -> tuple[Question, ...]:
    if len(sentences) != len(spans):
        raise ValueError(f"has {len(sentences)} sentences but {len(spans)} spans")
    return tuple(Question("", sentence, (span,)) for sentence, span in zip(sentences, spans, strict=True))

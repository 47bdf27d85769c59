"""Questions on their way to the model. Nothing heavy is imported here, so that a mistake is refused at once."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from grounding_core.errors import InputError
from grounding_core.questions import check_question, lettered_options
from grounding_core.records import Question
from grounding_core.settings import require_between


def check_request(questions: Sequence[Question], threshold: float | None, top_k: int) -> None:
    if not questions:
        raise InputError("there are no questions")
    for question in questions:
        check_question(question)
    if repeated := [id for id, count in Counter(question.id for question in questions).items() if count > 1]:
        raise InputError(f"more than one question has the id {repeated[0]}")
    check_threshold(threshold)
    require_between(1, 1024, top_k=top_k)


def lettered(question: Question) -> Question:
    """With its options as the released models saw them in training."""
    return dataclasses.replace(question, options=lettered_options(question.options))


def check_threshold(threshold: float | None) -> None:
    require_between(1e-6, 1 - 1e-6, threshold=threshold)


def is_saved(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".jev"


def require_saved_name(path: str | Path) -> None:
    """So that saving can never write over the video."""
    if not is_saved(path):
        raise InputError(f"{path}: an encoded video's name must end in .jev")

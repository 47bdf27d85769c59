"""Questions on their way to the model. Nothing heavy is imported here, so that a mistake is refused at once."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from grounding_core.errors import InputError
from grounding_core.questions import check_question, check_top_k, lettered_options
from grounding_core.records import Question
from grounding_core.settings import require_between

SAVED_SUFFIX = ".jev"


def check_request(questions: Sequence[Question], threshold: float | None, top_k: int) -> None:
    for question in questions:
        check_question(question)
    if repeated := [id for id, count in Counter(question.id for question in questions).items() if count > 1]:
        raise InputError(f"more than one question has the id {repeated[0]}")
    require_between(1e-6, 1 - 1e-6, threshold=threshold)
    check_top_k(top_k)


def lettered(question: Question) -> Question:
    """With its options as the released models saw them in training."""
    return dataclasses.replace(question, options=lettered_options(question.options))


def is_saved(path: str | Path) -> bool:
    return Path(path).suffix.lower() == SAVED_SUFFIX

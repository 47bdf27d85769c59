"""What makes a question valid, and the letters in front of its options."""

import math
import re
from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from grounding_core.errors import InputError
from grounding_core.records import Question
from grounding_core.settings import require_between

_LETTERED = re.compile(r"\s*\(?([A-Z]+)[.)]\s*(\S.*)", re.DOTALL)


def option_letter(index: int) -> str:
    """A to Z, then AA, AB and so on, like a spreadsheet's columns."""
    rounds, letter = divmod(index, len(ascii_uppercase))
    return (option_letter(rounds - 1) if rounds else "") + ascii_uppercase[letter]


def lettered_options(options: Sequence[str]) -> tuple[str, ...]:
    """The options as the released models saw them in training: "A. text"."""
    return tuple(f"{option_letter(index)}. {option}" for index, option in enumerate(options))


def bare_options(options: Sequence[str]) -> tuple[str, ...]:
    """The options without a leading "A.", "A)" or "(A)", if each has its own: a lone "B. B. King" is a name."""
    bare = []
    for index, option in enumerate(options):
        match = _LETTERED.fullmatch(option)
        if not match or match[1] != option_letter(index):
            return tuple(options)
        bare.append(match[2])
    return tuple(bare)


def question_faults(question: Question) -> Iterator[str]:
    """Every reason why the question cannot be asked, or its labels cannot be right."""
    if not question.query.strip():
        yield "the query is blank or missing"
    if len(question.options) == 1:
        yield "a choice question needs at least two options"
    for index, option in enumerate(question.options):
        if not option.strip():
            yield f"option {option_letter(index)} is blank"
    if question.answer_index is not None and not 0 <= question.answer_index < len(question.options):
        count = len(question.options)
        yield f"answer_index {question.answer_index} is out of range for {count} options (it counts from 0)"
    for start, end in question.spans:
        if end < start:
            yield f"the span [{start}, {end}] is reversed: it ends before it starts"
        elif not 0 <= start <= end < math.inf:
            yield f"the span [{start}, {end}] has a negative or non-finite time"


def check_question(question: Question) -> None:
    if faults := list(question_faults(question)):
        raise InputError("; ".join(faults))


def check_top_k(top_k: int) -> None:
    require_between(1, 1024, top_k=top_k)

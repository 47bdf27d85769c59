"""Pairs predictions with questions. Any gap is an error, because a smaller test set gives another score."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pydantic
from pydantic import FiniteFloat

from grounding_core.errors import InputError
from grounding_core.records import Question

IDS_SHOWN = 5


class Prediction(pydantic.BaseModel):
    """What is scored of a row of predictions. `spans` are [start, end, score], the best first."""

    interval: tuple[FiniteFloat, FiniteFloat] | None = None
    answer_index: int | None = None
    spans: tuple[tuple[FiniteFloat, FiniteFloat, FiniteFloat], ...] = ()


def parse_prediction(row: Mapping[str, Any]) -> Prediction:
    try:
        prediction = Prediction.model_validate(row)
    except pydantic.ValidationError as error:
        raise InputError(f"a malformed or non-finite `{error.errors()[0]['loc'][0]}`") from error
    if any(span and span[0] > span[1] for span in (prediction.interval, *prediction.spans)):
        raise InputError("a span that ends before it starts")
    return prediction


def match_predictions(questions: Sequence[Question], rows: Iterable[Mapping[str, Any]]) -> list[Prediction]:
    """Each question's prediction, found by `id`. All faults are reported together."""
    faults: dict[str, list[str]] = defaultdict(list)
    by_id: dict[str, Mapping[str, Any]] = {}
    known = Counter(question.id for question in questions)
    for row in rows:
        question_id = str(row["id"])
        if question_id in by_id:
            faults["more than one prediction"].append(question_id)
        elif question_id not in known:
            faults["a prediction but no such question"].append(question_id)
        by_id[question_id] = row
    # Evidence for choices is optional, but not for only some of them.
    with_evidence = any(q.options and q.spans and by_id.get(q.id, {}).get("interval") is not None for q in questions)

    predictions = []
    for question in questions:
        try:
            if known[question.id] > 1:
                raise InputError("more than one question")
            predictions.append(_checked(question, by_id.get(question.id), with_evidence))
        except InputError as error:
            faults[str(error)].append(question.id)
    if faults:
        raise InputError("; ".join(f"{fault} for {_some(ids)}" for fault, ids in faults.items()))
    return predictions


def _checked(question: Question, row: Mapping[str, Any] | None, with_evidence: bool) -> Prediction:
    if question.answer_index is None if question.options else not question.spans:
        raise InputError("no label")
    if row is None:
        raise InputError("no prediction")
    prediction = parse_prediction(row)
    if question.options and prediction.answer_index not in range(len(question.options)):
        raise InputError("no `answer_index` among the options")
    if prediction.interval is None and question.spans and (with_evidence or not question.options):
        raise InputError("no `interval`")
    return prediction


def _some(ids: Sequence[str]) -> str:
    ids = list(dict.fromkeys(ids))
    shown = ", ".join(ids[:IDS_SHOWN]) + (", ..." if len(ids) > IDS_SHOWN else "")
    return f"id {shown}" if len(ids) == 1 else f"{len(ids)} ids ({shown})"

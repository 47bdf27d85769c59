"""Pairs predictions with questions. Any gap is an error, because a smaller test set gives another score."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pydantic
from pydantic import FiniteFloat

from grounding_core.errors import InputError
from grounding_core.question_line import Name
from grounding_core.records import Question

IDS_SHOWN = 5


class Prediction(pydantic.BaseModel):
    """What is scored of a row of predictions. `spans` are [start, end, score], the best first."""

    id: Name
    interval: tuple[FiniteFloat, FiniteFloat] | None = None
    answer_index: int | None = None
    confidence: Any = None
    """Other programs' may be of any kind. Only a probability is checked for calibration."""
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
    """Each question's prediction, found by `id`."""
    faults: dict[str, list[str]] = defaultdict(list)
    by_id: dict[str, Prediction] = {}
    known = Counter(question.id for question in questions)
    for row in rows:
        try:
            prediction = parse_prediction(row)
        except InputError as error:
            raise InputError(f"{error} for id {row.get('id')}") from error
        if prediction.id in by_id:
            faults["more than one prediction"].append(prediction.id)
        elif prediction.id not in known:
            faults["a prediction but no such question"].append(prediction.id)
        by_id[prediction.id] = prediction
    # Evidence for choices is optional, but not for only some of them.
    with_evidence = any(by_id[q.id].interval for q in questions if q.options and q.spans and q.id in by_id)
    for question in questions:
        if known[question.id] > 1:
            faults["more than one question"].append(question.id)
        elif fault := _fault(question, by_id.get(question.id), with_evidence):
            faults[fault].append(question.id)
    if faults:
        raise InputError("; ".join(f"{fault} for {_some(ids)}" for fault, ids in faults.items()))
    return [by_id[question.id] for question in questions]


def _fault(question: Question, prediction: Prediction | None, with_evidence: bool) -> str | None:
    labelled = question.answer_index is not None if question.options else bool(question.spans)
    if not labelled:
        return "no label"
    if prediction is None:
        return "no prediction"
    if question.options and prediction.answer_index not in range(len(question.options)):
        return "no `answer_index` among the options"
    if prediction.interval is None and question.spans and (with_evidence or not question.options):
        return "no `interval`"
    return None


def _some(ids: Sequence[str]) -> str:
    ids = list(dict.fromkeys(ids))
    shown = ", ".join(ids[:IDS_SHOWN]) + (", ..." if len(ids) > IDS_SHOWN else "")
    return f"id {shown}" if len(ids) == 1 else f"{len(ids)} ids ({shown})"
